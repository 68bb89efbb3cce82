package io.gradwire.cli;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control;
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
 * Sees a job's workers through: restarts those that fail, and stops the job when too few are left.
 *
 * <p>Once a worker has succeeded and the group has ended, a restart can do no good. One that has
 * not become a member by then is ended, and the job is judged as if it had not been tried.
 *
 * <p>The leader is the one that exports the model, so an elastic job has succeeded only if its last
 * leader has. Only its exit status tells whether a leader that closed had finished the job. A last
 * leader that had skipped the export before the lead passed to it makes up for no failure.
 */
final class Supervisor {
  private static final long LOOK_MS = 250;

  /** The state of one rank, across restarts. */
  private static final class Place {
    final int rank;
    @Nullable Process process;
    int restarts;
    boolean succeeded;

    /** The exit status of this rank's last failed process, ignoring restarts that came too late. */
    int failure;

    /** Whether the current process is a restart that has not yet been seen as a member. */
    boolean outside;

    int admissionsAtRestart;

    /** Whether a process of this rank failed while it was the leader, and no other has led since. */
    boolean failedAsLeader;

    Place(int rank) {
      this.rank = rank;
    }

    /** Whether the leader's process has failed, assuming that this rank is the last leader. */
    boolean hasFailedToLead() {
      // A restart that has never been a member replaces a leader process that failed.
      return failedAsLeader || outside || (process == null && !succeeded);
    }
  }

  private final ProcessGroup processes;
  private final JobCoordinator coordinator;
  private final IntFunction<Process> starter;
  private final int minMembers;
  private final int maxRestarts;
  private final List<Place> places = new ArrayList<>();
  private final BlockingQueue<Place> exits = new LinkedBlockingQueue<>();

  /** Failed workers whose restart depends on the exit status of a leader that has closed. */
  private final List<Place> undecided = new ArrayList<>();

  private @Nullable Place lastFailed;

  /** When a worker was first seen to have missed the job's end. */
  private @Nullable Long lateSinceNs;

  /** {@code starter} starts a rank's process in {@code processes}. */
  Supervisor(
      ProcessGroup processes,
      JobCoordinator coordinator,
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
      places.add(new Place(rank));
    }
  }

  /** Runs the job. Returns 0, or the exit status of the worker whose failure stopped it. */
  int run() throws InterruptedException {
    boolean outlivesLosses = isElastic() || maxRestarts > 0;
    if (outlivesLosses) {
      say("the coordinator is at " + coordinator.address() + ", for gradwire status");
    }
    places.forEach(this::start);
    if (outlivesLosses) {
      say(
          places.stream()
              .map(place -> "rank " + place.rank + " is process " + processOf(place).pid())
              .collect(Collectors.joining(", ")));
    }
    while (!running().isEmpty()) {
      processes.takeCensus();
      Place ended = exits.poll(LOOK_MS, TimeUnit.MILLISECONDS);
      if (processes.isClosed()) {
        return 1;
      }
      noteAdmissions();
      noteLeader();
      if (ended == null) {
        endLateRestarts();
        exits.addAll(undecided);
        undecided.clear();
      } else if (awaitsLeadersExit(ended)) {
        undecided.add(ended);
      } else if (!settle(ended)) {
        ProcessGroup.awaitAll(running());
        say(exitOf(ended) + shortage() + ", so the job has stopped");
        return ended.failure;
      }
    }
    return isElastic() ? judgeLeader() : 0;
  }

  private boolean isElastic() {
    return minMembers < places.size();
  }

  private int judgeLeader() throws InterruptedException {
    coordinator.awaitLastReports();
    Control.Leader leader = coordinator.leader();
    for (Place place : places) {
      if (place.rank == leader.rank() && place.hasFailedToLead()) {
        say(
            exitOf(place)
                + " as the group's last leader, so no worker may have saved the model and the job"
                + " has failed; run it again, from a checkpoint if it writes any");
        return Math.max(1, place.failure);
      }
    }
    if (leader.skippedExport() && lastFailed != null) {
      say(
          exitOf(lastFailed)
              + ", and rank "
              + leader.rank()
              + " became the leader only after isLeader() had last told it no, so no worker may"
              + " have saved the model and the job has failed; run it again, from a checkpoint if"
              + " it writes any");
      return Math.max(1, lastFailed.failure);
    }
    return 0;
  }

  private Control.Leader leader() throws InterruptedException {
    return isElastic() ? coordinator.leader() : Control.Leader.NONE;
  }

  /** The leader, if it has reported that it finished the job and is not known to have failed. */
  private Optional<Place> finisher() throws InterruptedException {
    Control.Leader leader = leader();
    return places.stream()
        .filter(place -> leader.finishedJob() && place.rank == leader.rank())
        .filter(place -> !place.hasFailedToLead())
        .findFirst();
  }

  private boolean awaitsLeadersExit(Place ended) throws InterruptedException {
    return processOf(ended).exitValue() != 0
        && ended.restarts < maxRestarts
        && finisher().filter(leader -> leader != ended && !leader.succeeded).isPresent();
  }

  /** Clears a leader's failure once another worker leads, or once the group has ended before the restarted leader could join. */
  private void noteLeader() throws InterruptedException {
    for (Place place : places) {
      if (place.failedAsLeader) {
        place.failedAsLeader =
            leader().rank() == place.rank && !(place.outside && coordinator.hasEnded());
      }
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Adding to the queue cannot fail.
  private void start(Place place) {
    place.process = starter.apply(place.rank);
    place.process.onExit().thenRun(() -> exits.add(place));
  }

  /** Handles a worker's exit, and returns whether the job continues. */
  private boolean settle(Place place) throws InterruptedException {
    Process process = processOf(place);
    place.process = null;
    if (process.exitValue() == 0) {
      place.succeeded = true;
      coordinator.formNoMore();
      return true;
    }
    place.failedAsLeader = leader().rank() == place.rank;
    boolean finished = finisher().isPresent();
    boolean over = finished || ((place.outside || place.restarts < maxRestarts) && isOver());
    boolean late = (over && place.outside) || (finished && place.restarts > 0);
    place.failure = late ? place.failure : process.exitValue();
    lastFailed = late ? lastFailed : place;
    boolean restarts = !over && place.restarts < maxRestarts;
    if (!restarts && !(finished && late) && remaining() < minMembers) {
      return false;
    }
    // If the process was a wrapper script, its orphaned child could still hold the rank.
    processes.end(process);
    if (restarts) {
      restart(place);
    } else if (late) {
      say("rank " + place.rank + " was started again too late, since the job has finished");
    } else {
      say(exitOf(place) + ", and the job goes on without it if it can");
    }
    return true;
  }

  private void restart(Place place) throws InterruptedException {
    place.restarts++;
    place.outside = true;
    place.admissionsAtRestart = coordinator.admissions(place.rank);
    start(place);
    say(
        String.format(
            Locale.ROOT,
            "%s; after restart %d of %d, rank %d is process %d",
            exitOf(place),
            place.restarts,
            maxRestarts,
            place.rank,
            processOf(place).pid()));
  }

  private void noteAdmissions() throws InterruptedException {
    for (Place place : places) {
      if (place.outside && place.process != null) {
        place.outside = coordinator.admissions(place.rank) == place.admissionsAtRestart;
      }
    }
  }

  /** Whether the job is over. The end of a group is not enough, because a program may form several groups in turn. */
  private boolean isOver() throws InterruptedException {
    return places.stream().anyMatch(place -> place.succeeded) && coordinator.hasEnded();
  }

  /** Terminates restarted and frozen workers that have missed the job's end. The grace period protects a worker whose brief membership fell between two status queries. */
  private void endLateRestarts() throws InterruptedException {
    List<Place> outside =
        places.stream()
            .filter(
                place ->
                    (place.outside || coordinator.hasEvicted(place.rank)) && place.process != null)
            .toList();
    if (outside.isEmpty() || !isOver()) {
      lateSinceNs = null;
    } else if (lateSinceNs == null) {
      lateSinceNs = System.nanoTime();
    } else if (System.nanoTime() - lateSinceNs >= ProcessGroup.GRACE.toNanos()) {
      outside.forEach(place -> processes.end(processOf(place)));
    }
  }

  private List<ProcessHandle> running() {
    return places.stream()
        .map(place -> place.process)
        .filter(Objects::nonNull)
        .map(Process::toHandle)
        .toList();
  }

  /** The number of workers that are running or have succeeded. */
  private long remaining() {
    return places.stream().filter(place -> place.succeeded || place.process != null).count();
  }

  private String shortage() {
    return minMembers == places.size()
        ? ""
        : ", which leaves fewer than the minimum of " + minMembers + " workers";
  }

  private static Process processOf(Place place) {
    return requireNonNull(place.process);
  }

  private static String exitOf(Place place) {
    return "rank " + place.rank + " exited with status " + place.failure;
  }

  /** Prints a message, unless the launcher is shutting down and exits are expected. */
  private void say(String news) {
    if (!processes.isClosed()) {
      System.err.println("gradwire: " + news);
    }
  }
}
