package io.gradwire.cli.launch;

import static java.util.Objects.requireNonNull;

import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.internal.membership.CoordinatorMessage;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Runs a job's workers: restarts those that fail, and stops the job when too few are left.
 *
 * <p>Once a worker has succeeded and the group has ended, a restart is useless. A restarted worker
 * that is not a member by then is terminated, and its exit status is ignored.
 *
 * <p>The leader exports the model, so an elastic job succeeds only if its last leader exits with 0.
 * After a worker has failed, that leader must also not have skipped the export before it became the
 * leader.
 */
final class WorkerSupervisor {
  private static final long POLL_MS = 250;

  /** The state of one rank, across restarts. */
  private static final class RankState {
    final int rank;
    @Nullable Process process;
    int restarts;
    boolean succeeded;

    /** The exit status of this rank's last failed process, ignoring restarts that came too late. */
    int failureStatus;

    /** Whether the current process is a restart that has not yet been seen as a member. */
    boolean awaitingAdmission;

    int admissionsAtRestart;

    /**
     * Whether a process of this rank failed while it was the leader, and no other has led since.
     */
    boolean failedAsLeader;

    RankState(int rank) {
      this.rank = rank;
    }

    /** Whether the leader's process has failed, assuming that this rank is the last leader. */
    boolean hasLeaderProcessFailed() {
      // A restart that has never been a member replaces a leader process that failed.
      return failedAsLeader || awaitingAdmission || (process == null && !succeeded);
    }
  }

  private final ChildProcesses processes;
  private final LauncherCoordinator coordinator;
  private final IntFunction<Process> starter;
  private final int minMembers;
  private final int maxRestarts;
  private final List<RankState> ranks = new ArrayList<>();
  private final BlockingQueue<RankState> exits = new LinkedBlockingQueue<>();

  /** Failed workers whose restart depends on the exit status of a leader that has closed. */
  private final List<RankState> deferredExits = new ArrayList<>();

  private @Nullable RankState lastFailed;

  /** When a worker was first seen to have missed the job's end. */
  private @Nullable Long lateSinceNs;

  /** {@code starter} starts a rank's process in {@code processes}. */
  WorkerSupervisor(
      ChildProcesses processes,
      LauncherCoordinator coordinator,
      IntFunction<Process> starter,
      int workers,
      int minMembers,
      int maxRestarts) {
    this.processes = processes;
    this.coordinator = coordinator;
    this.starter = starter;
    this.minMembers = minMembers;
    this.maxRestarts = maxRestarts;
    for (int rank = 0; rank < workers; rank++) {
      ranks.add(new RankState(rank));
    }
  }

  /** Runs the job. Returns 0, or the exit status of the worker whose failure stopped it. */
  int run() throws InterruptedException {
    boolean survivesFailures = isElastic() || maxRestarts > 0;
    if (survivesFailures) {
      processes.report(
          "the coordinator is at " + coordinator.describeAddresses() + ", for gradwire status");
    }
    ranks.forEach(this::start);
    if (survivesFailures) {
      processes.report(
          ranks.stream()
              .map(worker -> "rank " + worker.rank + " is process " + processOf(worker).pid())
              .collect(Collectors.joining(", ")));
    }
    while (!runningProcesses().isEmpty()) {
      processes.recordDescendants();
      RankState ended = exits.poll(POLL_MS, TimeUnit.MILLISECONDS);
      if (processes.isClosed()) {
        return 1;
      }
      updateAdmissions();
      clearStaleLeaderFailures();
      if (ended == null) {
        terminateLateWorkers();
        exits.addAll(deferredExits);
        deferredExits.clear();
      } else if (mustWaitForLeaderExit(ended)) {
        deferredExits.add(ended);
      } else if (!handleExit(ended)) {
        ChildProcesses.awaitAll(runningProcesses());
        processes.report(describeExit(ended) + describeShortage() + ", so the job has stopped");
        return ended.failureStatus;
      }
    }
    return isElastic() ? exitStatusFromLeader() : 0;
  }

  private boolean isElastic() {
    return minMembers < ranks.size();
  }

  private int exitStatusFromLeader() throws InterruptedException {
    coordinator.awaitLastReports();
    CoordinatorMessage.LeaderReport leader = coordinator.leader();
    for (RankState worker : ranks) {
      if (worker.rank == leader.rank() && worker.hasLeaderProcessFailed()) {
        processes.report(
            describeExit(worker)
                + " as the group's last leader, so no worker may have saved the model and the job"
                + " has failed; run it again, from a checkpoint if it writes any");
        return Math.max(1, worker.failureStatus);
      }
    }
    if (leader.skippedExport() && lastFailed != null) {
      processes.report(
          describeExit(lastFailed)
              + ", and rank "
              + leader.rank()
              + " became the leader only after isLeader() had last told it no, so no worker may"
              + " have saved the model and the job has failed; run it again, from a checkpoint if"
              + " it writes any");
      return Math.max(1, lastFailed.failureStatus);
    }
    return 0;
  }

  private CoordinatorMessage.LeaderReport leader() throws InterruptedException {
    return isElastic() ? coordinator.leader() : CoordinatorMessage.LeaderReport.NONE;
  }

  /** The leader, if it has reported that it finished the job and is not known to have failed. */
  private Optional<RankState> finishedLeader() throws InterruptedException {
    CoordinatorMessage.LeaderReport leader = leader();
    return ranks.stream()
        .filter(worker -> leader.finishedJob() && worker.rank == leader.rank())
        .filter(worker -> !worker.hasLeaderProcessFailed())
        .findFirst();
  }

  private boolean mustWaitForLeaderExit(RankState ended) throws InterruptedException {
    return processOf(ended).exitValue() != 0
        && ended.restarts < maxRestarts
        && finishedLeader().filter(leader -> leader != ended && !leader.succeeded).isPresent();
  }

  /**
   * Clears a leader's failure once another worker leads, or once the group has ended before the
   * restarted leader could join.
   */
  private void clearStaleLeaderFailures() throws InterruptedException {
    for (RankState worker : ranks) {
      if (worker.failedAsLeader) {
        worker.failedAsLeader =
            leader().rank() == worker.rank && !(worker.awaitingAdmission && coordinator.hasEnded());
      }
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Adding to the queue cannot fail.
  private void start(RankState worker) {
    worker.process = starter.apply(worker.rank);
    worker.process.onExit().thenRun(() -> exits.add(worker));
  }

  /** Handles a worker's exit, and returns whether the job continues. */
  private boolean handleExit(RankState worker) throws InterruptedException {
    Process process = processOf(worker);
    worker.process = null;
    if (process.exitValue() == 0) {
      worker.succeeded = true;
      coordinator.refuseNewGroups();
      return true;
    }
    worker.failedAsLeader = leader().rank() == worker.rank;
    boolean finished = finishedLeader().isPresent();
    boolean over =
        finished || ((worker.awaitingAdmission || worker.restarts < maxRestarts) && isJobOver());
    boolean late = (over && worker.awaitingAdmission) || (finished && worker.restarts > 0);
    worker.failureStatus = late ? worker.failureStatus : process.exitValue();
    lastFailed = late ? lastFailed : worker;
    boolean restarts = !over && worker.restarts < maxRestarts;
    if (!restarts && !(finished && late) && remainingWorkers() < minMembers) {
      return false;
    }
    // If the process was a wrapper script, its orphaned child could still hold the rank.
    processes.terminate(process);
    if (restarts) {
      restart(worker);
    } else if (late) {
      processes.report(
          "rank " + worker.rank + " was started again too late, since the job has finished");
    } else {
      processes.report(describeExit(worker) + ", and the job goes on without it if it can");
    }
    return true;
  }

  private void restart(RankState worker) throws InterruptedException {
    worker.restarts++;
    worker.awaitingAdmission = true;
    worker.admissionsAtRestart = coordinator.admissionCount(worker.rank);
    start(worker);
    processes.report(
        String.format(
            Locale.ROOT,
            "%s; after restart %d of %d, rank %d is process %d",
            describeExit(worker),
            worker.restarts,
            maxRestarts,
            worker.rank,
            processOf(worker).pid()));
  }

  private void updateAdmissions() throws InterruptedException {
    for (RankState worker : ranks) {
      if (worker.awaitingAdmission && worker.process != null) {
        worker.awaitingAdmission =
            coordinator.admissionCount(worker.rank) == worker.admissionsAtRestart;
      }
    }
  }

  /**
   * Whether the job is over. The end of a group is not enough, because a program may form several
   * groups in turn.
   */
  private boolean isJobOver() throws InterruptedException {
    return ranks.stream().anyMatch(worker -> worker.succeeded) && coordinator.hasEnded();
  }

  /**
   * Terminates restarted and frozen workers that have missed the job's end. The grace period
   * protects a worker whose brief membership fell between two status queries.
   */
  private void terminateLateWorkers() throws InterruptedException {
    List<RankState> nonMembers =
        ranks.stream()
            .filter(
                worker ->
                    (worker.awaitingAdmission || coordinator.hasEvicted(worker.rank))
                        && worker.process != null)
            .toList();
    if (nonMembers.isEmpty() || !isJobOver()) {
      lateSinceNs = null;
    } else if (lateSinceNs == null) {
      lateSinceNs = System.nanoTime();
    } else if (System.nanoTime() - lateSinceNs >= ChildProcesses.GRACE_PERIOD.toNanos()) {
      nonMembers.forEach(worker -> processes.terminate(processOf(worker)));
    }
  }

  private List<ProcessHandle> runningProcesses() {
    return ranks.stream()
        .map(worker -> worker.process)
        .filter(Objects::nonNull)
        .map(Process::toHandle)
        .toList();
  }

  /** The number of workers that are running or have succeeded. */
  private long remainingWorkers() {
    return ranks.stream().filter(worker -> worker.succeeded || worker.process != null).count();
  }

  private String describeShortage() {
    return minMembers == ranks.size()
        ? ""
        : ", which leaves fewer than the minimum of " + minMembers + " workers";
  }

  private static Process processOf(RankState worker) {
    return requireNonNull(worker.process);
  }

  private static String describeExit(RankState worker) {
    return "rank " + worker.rank + " exited with status " + worker.failureStatus;
  }
}
