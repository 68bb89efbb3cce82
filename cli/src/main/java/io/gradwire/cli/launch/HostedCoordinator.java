package io.gradwire.cli.launch;

import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.process.ProcessGroup;
import io.gradwire.cli.service.ListenOptions;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.TransportSettings;
import java.time.Duration;
import java.util.Optional;

/**
 * A coordinator that the launcher process runs on loopback for its workers. It stops with the job,
 * so it keeps no state file.
 */
final class HostedCoordinator implements JobCoordinator {
  private final AdmissionCounter admissions = new AdmissionCounter();
  private final CoordinatorServer coordinator;

  /** Listens on the given port, or on a free one if that is 0. */
  HostedCoordinator(int port, TransportSettings settings) {
    // The view store is given every view, however short-lived, so no admission is missed.
    ViewStore admissionRecorder =
        new ViewStore() {
          @Override
          public Optional<Entry> read() {
            return Optional.empty();
          }

          @Override
          public void write(Entry entry) {
            admissions.record(entry.membershipView().members());
          }
        };
    coordinator =
        ListenOptions.startCoordinator(
            new HostPort(LocalPorts.LOOPBACK, port), settings, admissionRecorder, false);
  }

  @Override
  public HostPort address() {
    return new HostPort(LocalPorts.LOOPBACK, coordinator.port());
  }

  @Override
  public int admissionCount(int rank) {
    return admissions.countOf(rank);
  }

  @Override
  public boolean hasEvicted(int rank) {
    return coordinator.hasEvicted(rank);
  }

  @Override
  public boolean hasEnded() throws InterruptedException {
    return !admissions.isEmpty() && coordinator.awaitUnneeded(Duration.ZERO);
  }

  @Override
  public CoordinatorMessage.LeaderReport leader() {
    return coordinator.status().leader();
  }

  @Override
  public void awaitLastReports() throws InterruptedException {
    coordinator.awaitUnneeded(served -> served.connectedMembers() > 0, ProcessGroup.GRACE_PERIOD);
  }

  @Override
  public void refuseNewGroups() {
    coordinator.stopFormingGroups();
  }

  @Override
  public void close() {
    coordinator.close();
  }
}
