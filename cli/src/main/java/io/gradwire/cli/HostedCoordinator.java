package io.gradwire.cli;

import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.ListeningCoordinator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.TransportSettings;
import java.time.Duration;
import java.util.Optional;

/** A coordinator on loopback in the workers' parent. It ends with the job, so it keeps no file. */
final class HostedCoordinator implements JobCoordinator {
  private final Admissions admissions = new Admissions();
  private final ListeningCoordinator coordinator;

  /** Listens on a port, or on a free one for 0. */
  HostedCoordinator(int port, TransportSettings like) {
    // The journal is told of every view, however short its life.
    Journal witness =
        new Journal() {
          @Override
          public Optional<Entry> read() {
            return Optional.empty();
          }

          @Override
          public void write(Entry entry) {
            admissions.note(entry.roster().members());
          }
        };
    coordinator =
        ListenOptions.coordinator(new Endpoint(Ports.LOOPBACK, port), like, witness, false);
  }

  @Override
  public Endpoint address() {
    return new Endpoint(Ports.LOOPBACK, coordinator.server().port());
  }

  @Override
  public int admissions(int rank) {
    return admissions.of(rank);
  }

  @Override
  public boolean hasEvicted(int rank) {
    return coordinator.server().hasEvicted(rank);
  }

  @Override
  public boolean hasEnded() throws InterruptedException {
    return !admissions.isEmpty() && coordinator.server().outlive(Duration.ZERO);
  }

  @Override
  public Control.Leader leader() {
    return coordinator.server().status().leader();
  }

  @Override
  public void awaitLastReports() throws InterruptedException {
    coordinator.server().outlive(served -> served.membersInTouch() > 0, ProcessGroup.GRACE);
  }

  @Override
  public void formNoMore() {
    coordinator.server().formNoMore();
  }

  @Override
  public void close() {
    coordinator.close();
  }
}
