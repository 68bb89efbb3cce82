package io.gradwire.cli;

import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.membership.ListeningCoordinator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.TransportSettings;
import java.time.Duration;
import java.util.Optional;

/** A coordinator that the launcher process runs on loopback for its workers. It stops with the job, so it keeps no state file. */
final class HostedCoordinator implements JobCoordinator {
  private final Admissions admissions = new Admissions();
  private final ListeningCoordinator coordinator;

  /** Listens on the given port, or on a free one if that is 0. */
  HostedCoordinator(int port, TransportSettings like) {
    // The view store is given every view, however short-lived, so no admission is missed.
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
