package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.util.Objects.requireNonNull;

import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.invariants.RoundChecker;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimScheduler;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Checks one simulated group, the world or a sub-group, against the library's promises: its rounds,
 * gradients and checkpoints, whom it evicts, and why its workers stop.
 */
final class SimGroupChecker {
  private record RoundInView(long round, int view) {}

  final ProtocolConfig config;
  final int roundCount;
  final RoundChecker rounds = new RoundChecker((promise, text) -> check(false, "%s", text));
  final LostGradientChecker gradients;
  final SimCheckpointDisks disks;
  final SimSampleChecker samples = new SimSampleChecker();

  /** Every worker that has been started in this group. */
  final List<SimGroupWorker> workers = new ArrayList<>();

  private final SimScheduler scheduler;
  private final SimWorkerCallMix workload;
  private final SimGroupFaultHistory faults;
  private final Map<RoundInView, ObservedRoundResult> resultsByView = new HashMap<>();

  /** The newest view that the coordinator has stored. */
  private @Nullable MembershipView view;

  /** The newest view in which a worker has finished a round. */
  private int lastRoundView;

  private List<Integer> lastRoundMembers = List.of();
  private boolean complete;
  private boolean lossless = true;
  private @Nullable String earlyStopReason;

  SimGroupChecker(
      SimNetwork network,
      SimWorkerCallMix workload,
      SimGroupFaultHistory faults,
      ProtocolConfig config,
      int roundCount) {
    this.workload = workload;
    this.faults = faults;
    this.config = config;
    this.roundCount = roundCount;
    scheduler = network.scheduler;
    gradients = new LostGradientChecker(workload);
    disks = new SimCheckpointDisks(size(), network.random);
  }

  int size() {
    return config.groupConfig().size();
  }

  boolean isElastic() {
    return config.groupConfig().minMembers() < size();
  }

  void log(String event) {
    scheduler.log(config.groupConfig().errorPrefix() + event);
  }

  @Nullable MembershipView view() {
    return view;
  }

  /** Whether a worker has closed cleanly after the last round. */
  boolean isComplete() {
    return complete;
  }

  /** Whether the group has finished, or is allowed to stop before its last round. */
  boolean mayBeOver() {
    return complete || earlyStopReason != null;
  }

  /** The valid reason why the group has stopped before its last round, or null. */
  @Nullable String stoppedBy() {
    return complete ? null : earlyStopReason;
  }

  void allowEarlyStop(String reason) {
    earlyStopReason = earlyStopReason == null ? reason : earlyStopReason;
  }

  private void onStateLost() {
    if (!complete) {
      allowEarlyStop("every member that held the state is gone");
    }
  }

  /** Records that some residuals are lost, in a way that the library's promises allow. */
  void allowResidualLoss() {
    lossless = false;
  }

  /** Checks the result of a round that a worker has finished, even if it is never confirmed. */
  void onRound(ObservedRoundResult report, int inView) {
    ObservedRoundResult other =
        resultsByView.putIfAbsent(new RoundInView(report.round(), inView), report);
    check(
        other == null || other.agreesWith(report),
        "round %d has two results in view %d",
        report.round(),
        inView);
    check(
        report.members().size() >= config.groupConfig().minMembers()
            || mayRunBelowMinimum(report.round(), inView),
        "round %d ran with %s, below the minimum",
        report.round(),
        report.members());
    if (inView > lastRoundView) {
      lastRoundView = inView;
      lastRoundMembers = report.members();
    }
  }

  /**
   * Whether a round may run below the minimum size. Such a group continues up to a joiner's join
   * point. Under local updates that takes one more reduction, because no snapshot is taken while
   * the training thread computes.
   */
  private boolean mayRunBelowMinimum(long round, int inView) {
    if (workload.hasSums()) {
      return workload.isSumRound(round) || workload.joinsAtSums() || workload.isLocal();
    }
    return workload.isLocal() && !resultsByView.containsKey(new RoundInView(round - 1, inView));
  }

  /** Whether the group has finished a round without this rank in a later view. */
  boolean hasContinuedWithout(int rank, int afterView) {
    return lastRoundView > afterView && !lastRoundMembers.contains(rank);
  }

  private List<SimGroupWorker> activeMembers() {
    return workers.stream().filter(SimGroupWorker::isActiveMember).toList();
  }

  /** Checks whom a new view leaves out. */
  void onView(MembershipView next) {
    log("view " + next.number() + " is " + next.ranks());
    List<SimGroupWorker> active = activeMembers();
    long kept = active.stream().filter(worker -> worker.isIn(next)).count();
    check(
        !faults.forbidsEviction() || mayBeOver() || kept == active.size(),
        "a member was evicted, though it could have been redialled");
    // A view that only adds members loses nothing, even if no worker has heard of the last one.
    if (view != null && kept == 0 && !next.members().containsAll(view.members())) {
      onStateLost();
    }
    view = next;
  }

  /** Called when the coordinator ends the group. */
  void checkNoMemberIsLeft() {
    check(
        !isElastic()
            || activeMembers().stream()
                .noneMatch(worker -> !worker.isFinishing() && worker.isIn(requireNonNull(view))),
        "the coordinator ended a group that had a living member");
  }

  /** Checks a worker's end. {@code excused} says that any error is allowed. */
  void onStopped(
      SimGroupWorker worker, boolean finishedCleanly, @Nullable String error, boolean excused) {
    if (error != null) {
      log("rank " + worker.process.machine + " fails: " + error);
      // A worker that has not joined when the others finish has no group left to join. Nor has one
      // that finds a coordinator without its view file, because the simulation does not let that
      // form a second group.
      boolean late =
          (complete || faults.hasLostViewFile()) && error.matches(".*(cannot join|did not form).*");
      // While it was cut off and evicted, the voters that it knew may all have gone.
      if (error.matches(
              ".*(could coordinate|no coordinator can be elected|bring the coordinator back).*")
          && config.placement() == ProtocolConfig.Placement.MEMBERS
          && view != null
          && !worker.isIn(view)) {
        allowEarlyStop("an evicted worker could not find the job again");
      }
      check(
          late || excused || earlyStopReason != null,
          "a worker failed for no good reason: %s",
          error);
    }
    complete |= finishedCleanly;
    if (view != null && activeMembers().isEmpty()) {
      onStateLost();
    }
  }

  /** Checks at the job's end that no gradient was lost, and no sample skipped or counted twice. */
  void checkConservation() {
    if (complete) {
      log("the job is complete in view " + requireNonNull(view).number());
      gradients.checkConservation(lossless);
      if (!workload.plainReducer()) {
        samples.checkCompleteJob();
      }
    }
  }
}
