package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.handler.ServerStateMachine;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * Checks how simulated workers wait for each other: the bound on their leads, barriers, that no
 * member is dropped without cause, and that the job never stalls for too long.
 */
final class SimServerWaitChecker {
  private final ServerScenario scenario;
  private final SimScheduler scheduler;
  private final List<MemberTracker> members = new ArrayList<>();

  /** For each barrier note, all notes of the same barrier. */
  private final Map<String, Set<String>> barriers = new HashMap<>();

  private final List<PushSpan> pushSpans = new ArrayList<>();

  /** The time span of one push, from its call to its receipt. */
  private record PushSpan(long fromNs, long toNs, boolean hasSnapshotRequest) {}

  /** The last time at which the job made progress, or until which a fault excuses a stall. */
  private long lastProgressNs;

  SimServerWaitChecker(ServerScenario scenario, SimScheduler scheduler) {
    this.scenario = scenario;
    this.scheduler = scheduler;
  }

  MemberTracker trackMember(int rank) {
    MemberTracker member = new MemberTracker(rank);
    members.add(member);
    return member;
  }

  void recordProgress() {
    allowStall(0);
  }

  /** Allows the job to stall for this long, because of a fault. */
  void allowStall(long delayNs) {
    lastProgressNs = Math.max(lastProgressNs, scheduler.nowNs() + delayNs);
  }

  /**
   * Called while every running worker is in a call. They may wait for a dead worker for up to the
   * peer timeout.
   */
  void checkNotStalled(List<SimServerWorker> workers) {
    if (scenario.requiresAllInitialMembers()
        && workers.stream().allMatch(worker -> worker.membership.memberSinceNs == Long.MAX_VALUE)) {
      // There may be too few workers to start.
      recordProgress();
    }
    long stalledNs = scheduler.nowNs() - lastProgressNs;
    check(
        stalledNs
            <= SimNetwork.PEER_TIMEOUT_NS
                + 3 * ServerStateMachine.TICK_NS
                + 12 * scenario.latencyNs(),
        "%s have received nothing for %s ms",
        workers,
        stalledNs / SimScheduler.MS);
  }

  /**
   * Called when, without any fault, a joiner waited for a snapshot until all members had left. That
   * is a violation if rounds completed meanwhile and no member was asked.
   */
  void checkSnapshotWasRequested(SimServerWorker joiner, long sinceNs) {
    long marginNs = 8 * scenario.latencyNs() + 2 * ServerStateMachine.TICK_NS;
    List<PushSpan> meanwhile = pushSpans.stream().filter(span -> span.toNs >= sinceNs).toList();
    check(
        meanwhile.stream().anyMatch(PushSpan::hasSnapshotRequest)
            || meanwhile.stream()
                .noneMatch(
                    span ->
                        span.fromNs > sinceNs + marginNs
                            && span.toNs < scheduler.nowNs() - marginNs),
        "rounds went by, and no member was asked for a snapshot for %s",
        joiner);
  }

  void allowAllDrops() {
    members.forEach(MemberTracker::allowDrop);
  }

  /** One worker's membership, as far as it can be known from outside the servers. */
  final class MemberTracker {
    private final int rank;
    private boolean mayBeDropped;

    /** When the worker became a member, or {@code Long.MAX_VALUE} if it is not one. */
    private long memberSinceNs = Long.MAX_VALUE;

    /**
     * The notes of the worker's last barrier, or empty for the start of the job. Workers with equal
     * sets count their pushes from the same point.
     */
    private @Nullable Set<String> lastBarrierNotes;

    private int pushes;
    private long version = PullSpec.NO_VERSION;
    private @Nullable String note;
    private long barrierNs;
    private long pushNs;

    private MemberTracker(int rank) {
      this.rank = rank;
    }

    /** Records that a fault may legitimately get the worker dropped, now or later. */
    void allowDrop() {
      mayBeDropped = true;
    }

    boolean isNeverDropped() {
      return !mayBeDropped;
    }

    /** Whether the worker has been in a round, and in every round since. */
    boolean isEstablished() {
      return !mayBeDropped && version != PullSpec.NO_VERSION;
    }

    /** {@code isInitialMember} says that the worker is among those that start the job. */
    void onJoined(boolean isInitialMember) {
      memberSinceNs = Math.min(memberSinceNs, scheduler.nowNs());
      lastBarrierNotes = isInitialMember ? Set.of() : lastBarrierNotes;
    }

    void onLeft() {
      memberSinceNs = Long.MAX_VALUE;
      lastBarrierNotes = null;
      version = PullSpec.NO_VERSION;
    }

    void onPushStarted() {
      pushes++;
      pushNs = scheduler.nowNs();
    }

    void checkReceipt(PushOutcome receipt) {
      onJoined(false);
      pushSpans.add(
          new PushSpan(
              pushNs,
              scheduler.nowNs(),
              receipt.snapshotRequest() != ServerReply.SnapshotRequest.NONE));
      int maxLead = scenario.consistency().maxLead();
      check(
          receipt.lead() <= maxLead,
          "rank %s has a receipt with a lead of %s",
          rank,
          receipt.lead());
      if (mayBeDropped) {
        return;
      }
      if (scenario.consistency().isSync()) {
        check(
            receipt.dropReason() == null
                && (version == PullSpec.NO_VERSION || receipt.version() == version + 1),
            "rank %s was dropped after version %s although no fault explains it",
            rank,
            version);
        check(
            lastBarrierNotes == null || !receipt.joined().contains(rank),
            "rank %s started the job, and is listed as a joiner",
            rank);
        version = receipt.version();
        return;
      }
      // The worker's next push may be applied at once, so it must be within the bound.
      for (MemberTracker other : members) {
        check(
            other.mayBeDropped
                || other.note != null
                || lastBarrierNotes == null
                || !lastBarrierNotes.equals(other.lastBarrierNotes)
                || pushes - other.pushes < maxLead,
            "rank %d may lead rank %d by %d",
            rank,
            other.rank,
            pushes + 1 - other.pushes);
      }
    }

    /** Records that the worker reaches a barrier, and returns its unique note. */
    byte[] onBarrierReached() {
      barrierNs = scheduler.nowNs();
      note = rank + "@" + barrierNs;
      return note.getBytes(UTF_8);
    }

    void checkBarrier(PushOutcome receipt) {
      Set<String> notes = new TreeSet<>();
      receipt.notes().values().forEach(bytes -> notes.add(new String(bytes, UTF_8)));
      // A worker that was dropped before it got the barrier's answer may be too late to get the
      // notes.
      check(
          notes.contains(note) || (mayBeDropped && notes.isEmpty()),
          "rank %s brought %s to a barrier of %s",
          rank,
          note,
          notes);
      for (String each : notes) {
        Set<String> known = barriers.computeIfAbsent(each, unused -> notes);
        check(known.equals(notes), "%s was at the barriers %s and %s", each, known, notes);
      }
      for (MemberTracker other : members) {
        check(
            notes.isEmpty()
                || other.mayBeDropped
                || other.memberSinceNs >= barrierNs
                || receipt.notes().containsKey(other.rank),
            "the barrier of %s did not wait for rank %s",
            notes,
            other.rank);
      }
      note = null;
      lastBarrierNotes = notes;
      pushes = 0;
    }
  }
}
