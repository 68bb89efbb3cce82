package io.gradwire.cli.launch;

import io.gradwire.cli.admin.StatusReport;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Optional;

/**
 * The standalone coordinator that {@code GRADWIRE_COORDINATOR} names. The launcher can observe it
 * only through status queries.
 */
final class ExternalCoordinator implements JobCoordinator {
  private static final Duration TIMEOUT = Duration.ofSeconds(2);

  private final HostPort address;
  private final TrustConfig trust;
  private final AdmissionCounter admissions = new AdmissionCounter();

  ExternalCoordinator(HostPort address, TrustConfig trust) {
    this.trust = trust;
    this.address = address;
  }

  @Override
  public HostPort address() {
    return address;
  }

  @Override
  public int admissionCount(int rank) throws InterruptedException {
    queryStatus()
        .map(status -> new StatusReport(status).members())
        .ifPresent(
            workerStatus ->
                admissions.record(
                    workerStatus.stream().map(CoordinatorMessage.WorkerStatus::worker).toList()));
    return admissions.countOf(rank);
  }

  /**
   * Always false: a status does not distinguish an evicted worker from one that has closed its
   * communicator and is still running.
   */
  @Override
  public boolean hasEvicted(int rank) {
    return false;
  }

  /** Assumes that the job has formed a group, since its user has named a coordinator for it. */
  @Override
  public boolean hasEnded() throws InterruptedException {
    return queryStatus().filter(status -> status.view() == 0).isPresent();
  }

  @Override
  public CoordinatorMessage.LeaderReport leader() throws InterruptedException {
    return queryStatus()
        .map(CoordinatorMessage.Status::leader)
        .orElse(CoordinatorMessage.LeaderReport.NONE);
  }

  /** Returns empty while the coordinator is down. The job continues meanwhile. */
  private Optional<CoordinatorMessage.Status> queryStatus() throws InterruptedException {
    try {
      return Optional.of(StatusQuery.fetch(address, trust, TIMEOUT));
    } catch (UncheckedIOException down) {
      return Optional.empty();
    }
  }

  /** Does nothing, because this coordinator may serve other jobs after this one. */
  @Override
  public void refuseNewGroups() {}

  @Override
  public void close() {}
}
