package io.gradwire.cli;

import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.trust.Trust;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Optional;

/** The standalone coordinator that {@code GRADWIRE_COORDINATOR} names. The launcher can observe it only through status queries. */
final class ExternalCoordinator implements JobCoordinator {
  private static final Duration TIMEOUT = Duration.ofSeconds(2);

  private final Endpoint address;
  private final Trust trust;
  private final Admissions admissions = new Admissions();

  ExternalCoordinator(Endpoint address, Trust trust) {
    this.trust = trust;
    this.address = address;
  }

  @Override
  public Endpoint address() {
    return address;
  }

  @Override
  public int admissions(int rank) throws InterruptedException {
    look()
        .map(status -> new StatusReport(status).members())
        .ifPresent(rows -> admissions.note(rows.stream().map(Control.Row::worker).toList()));
    return admissions.of(rank);
  }

  /** Always false: a status does not distinguish an evicted worker from one that has closed its communicator and is still running. */
  @Override
  public boolean hasEvicted(int rank) {
    return false;
  }

  /** Assumes that the job has formed a group, since its user has named a coordinator for it. */
  @Override
  public boolean hasEnded() throws InterruptedException {
    return look().filter(status -> status.view() == 0).isPresent();
  }

  @Override
  public Control.Leader leader() throws InterruptedException {
    return look().map(Control.Status::leader).orElse(Control.Leader.NONE);
  }

  /** Returns empty while the coordinator is down. The job continues meanwhile. */
  private Optional<Control.Status> look() throws InterruptedException {
    try {
      return Optional.of(StatusQuery.ask(address, trust, TIMEOUT));
    } catch (UncheckedIOException down) {
      return Optional.empty();
    }
  }

  /** Does nothing, because this coordinator may serve other jobs after this one. */
  @Override
  public void formNoMore() {}

  @Override
  public void close() {}
}
