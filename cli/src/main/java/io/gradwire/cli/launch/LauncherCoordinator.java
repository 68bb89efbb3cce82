package io.gradwire.cli.launch;

import io.gradwire.cli.admin.StatusReport;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.service.ListenOptions;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The coordinator of the workers that the launcher starts, as {@link WorkerSupervisor} sees it. The
 * launcher hosts one on loopback, which stops with the job and so keeps no state file. If {@code
 * GRADWIRE_COORDINATOR} names another, the launcher can observe that only through status queries.
 */
final class LauncherCoordinator implements ViewStore, AutoCloseable {
  private static final Duration QUERY_TIMEOUT = Duration.ofSeconds(2);

  private final WorkerSettings settings;
  private final @Nullable CoordinatorServer hosted;

  /** For each rank, the incarnations that have appeared in a view. */
  private final Map<Integer, Set<Long>> admitted = new ConcurrentHashMap<>();

  /** A hosted coordinator listens on the given port, or on a free one if that is 0. */
  LauncherCoordinator(WorkerSettings settings, int port) {
    this.settings = settings;
    HostPort listenAt = new HostPort(LocalPorts.LOOPBACK, port);
    hosted =
        settings.embeddedCoordinator()
            ? ListenOptions.startCoordinator(listenAt, settings.transport(), this, false)
            : null;
  }

  /** The value of the workers' {@code GRADWIRE_COORDINATOR}. */
  String describeAddresses() {
    return addresses().stream().map(HostPort::toString).collect(Collectors.joining(","));
  }

  private List<HostPort> addresses() {
    return hosted == null
        ? settings.coordinators()
        : List.of(new HostPort(LocalPorts.LOOPBACK, hosted.port()));
  }

  @Override
  public Optional<Entry> read() {
    return Optional.empty();
  }

  /** A hosted coordinator stores every view, however short-lived, so no admission is missed. */
  @Override
  public void write(Entry entry) {
    entry.membershipView().members().forEach(this::recordAdmission);
  }

  private void recordAdmission(MemberInfo member) {
    admitted
        .computeIfAbsent(member.rank(), rank -> ConcurrentHashMap.newKeySet())
        .add(member.incarnation());
  }

  /** A count that rises each time a new incarnation of this rank becomes a member. */
  int admissionCount(int rank) throws InterruptedException {
    if (hosted == null) {
      status().stream()
          .flatMap(status -> new StatusReport(status).members().stream())
          .forEach(member -> recordAdmission(member.worker()));
    }
    return admitted.getOrDefault(rank, Set.of()).size();
  }

  /**
   * Whether the rank is known to have been evicted for not responding, and has not been a member
   * since. A status query cannot tell that from a worker that has closed and is still running.
   */
  boolean hasEvicted(int rank) {
    return hosted != null && hosted.hasEvicted(rank);
  }

  /**
   * Whether a group has existed and none exists now. A job whose user has named a coordinator is
   * assumed to have formed a group.
   */
  boolean hasEnded() throws InterruptedException {
    return hosted == null
        ? status().filter(status -> status.view() == 0).isPresent()
        : !admitted.isEmpty() && hosted.awaitUnneeded(Duration.ZERO);
  }

  /** The leader of the latest group, according to its members' reports. */
  CoordinatorMessage.LeaderReport leader() throws InterruptedException {
    return status()
        .map(CoordinatorMessage.Status::leader)
        .orElse(CoordinatorMessage.LeaderReport.NONE);
  }

  /** Returns empty while the coordinator is down. The job continues meanwhile. */
  private Optional<CoordinatorMessage.Status> status() throws InterruptedException {
    try {
      return Optional.of(
          hosted == null
              ? StatusQuery.fetch(addresses(), settings.transport().trust(), QUERY_TIMEOUT)
              : hosted.status());
    } catch (UncheckedIOException down) {
      return Optional.empty();
    }
  }

  /** Waits briefly for the final reports of workers that have exited. */
  void awaitLastReports() throws InterruptedException {
    if (hosted != null) {
      hosted.awaitUnneeded(served -> served.connectedMembers() > 0, ChildProcesses.GRACE_PERIOD);
    }
  }

  /**
   * Rejects workers that would form a new group and so start the job again, unless the coordinator
   * may serve other jobs after this one.
   */
  void refuseNewGroups() {
    if (hosted != null) {
      hosted.stopFormingGroups();
    }
  }

  @Override
  public void close() {
    if (hosted != null) {
      hosted.close();
    }
  }
}
