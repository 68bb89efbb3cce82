package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.MembershipView;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Knows which member leads, and whether a leader has finished the job.
 *
 * <p>The leader is the longest-standing member of the latest round. A worker that joined later may
 * have started its loop again, so it would reach the end, and export the model, too late.
 *
 * <p>A leader finishes the job if its program asks whether it leads, and then closes with no round
 * or step between. That is how a program exports the model. It is also how one fails while it
 * evaluates, so the claim holds only until another member trains on.
 *
 * <p>A worker whose program was told after its last step that it does not lead has skipped the
 * export. It says so in its reports, since the lead may still pass to it.
 */
public final class GroupLeaderTracker {
  /** The leader of each view in which the running round may still turn out to have finished. */
  private final TreeMap<Integer, Integer> leadersByView = new TreeMap<>();

  private volatile int leader = CoordinatorMessage.LeaderReport.NOBODY;

  /**
   * Whether the program has been told that it leads, since the latest step, and since the latest
   * round unless the leader follows views.
   */
  private volatile boolean leaderQueried;

  /** Whether the program's last answer since the latest step was that it does not lead. */
  private volatile boolean skippedExport;

  private boolean followsViews;

  /** The number of rounds after which a leader finished the job, or -1. */
  private long jobFinishedAfterRounds = -1;

  /** The newest view, if the leader follows views. */
  private @Nullable MembershipView newestView;

  /** The view from which the leader was taken if the leader follows views, and otherwise 0. */
  private int leaderView;

  /** Returns the leader's rank, or -1 while this worker is joining. Any thread may call it. */
  public int leader() {
    return leader;
  }

  /** The program has been told whether this worker leads. Any thread may say so. */
  public void answered(boolean leads) {
    leaderQueried = leads;
    skippedExport = !leads;
  }

  /**
   * Makes the leader change with each view, for workers whose steps are not rounds of this group.
   */
  public synchronized void followViews() {
    followsViews = true;
  }

  /**
   * A worker begins a training step, so the job is not finished. If the leader follows views and
   * has closed, the next in line takes the lead here. Any thread may say so.
   */
  public synchronized void stepBegins(int rank) {
    leaderQueried = false;
    skippedExport = false;
    if (jobFinishedAfterRounds >= 0
        && newestView != null
        && newestView.oldestMember().rank() == rank) {
      jobFinishedAfterRounds = -1;
      takeLeaderFrom(newestView);
    }
  }

  /**
   * Called when this worker is in a new view. {@code formsGroup} is true for the group's first
   * view.
   */
  synchronized void onViewInstalled(MembershipView view, boolean formsGroup) {
    leadersByView.put(view.number(), view.oldestMember().rank());
    newestView = followsViews ? view : null;
    if (formsGroup || (followsViews && jobFinishedAfterRounds < 0)) {
      takeLeaderFrom(view);
    }
  }

  private void takeLeaderFrom(MembershipView view) {
    leaderView = followsViews ? view.number() : 0;
    setLeader(view.oldestMember().rank());
  }

  synchronized void onRoundFinished(RoundResult result) {
    leader = leadersByView.getOrDefault(result.view(), result.ranks().get(0));
    leadersByView.headMap(result.view()).clear();
    if (!followsViews) {
      leaderQueried = false;
    }
  }

  synchronized void onEvicted() {
    newestView = null;
    leadersByView.clear();
    setLeader(CoordinatorMessage.LeaderReport.NOBODY);
  }

  private void setLeader(int rank) {
    if (leader != rank) {
      leader = rank;
      leaderQueried = false;
    }
  }

  /** Whether closing now would finish the job. */
  boolean wasLeaderQueried() {
    return leaderQueried;
  }

  synchronized void markJobFinished(long rounds) {
    jobFinishedAfterRounds = rounds;
  }

  /**
   * Fails a joiner's call if the leader has finished the job, all older members have gone, and the
   * joiner counts its own epochs from a late start. It would otherwise train the finished model
   * further on part of the data, and export it a second time. Any other training loop continues
   * only if the job is not finished.
   */
  synchronized void requireUnfinishedJob(
      RoundSequencer sequencer, TransferableState transferableState) {
    ActiveView activeView = sequencer.activeView();
    if (jobFinishedAfterRounds == sequencer.finishedRounds()
        && activeView != null
        && activeView.isOldestMember()
        && transferableState.isLoopBehind()) {
      throw new GroupLostException(
          "the leader has finished the job, or failed, and this worker trains no further, since it"
              + " joined later and counts its own epochs; to end together with the others, loop by"
              + " replica.epoch() or replica.step()");
    }
  }

  synchronized CoordinatorMessage.LeaderReport report(long rounds) {
    return new CoordinatorMessage.LeaderReport(
        rounds + leaderView, leader, jobFinishedAfterRounds == rounds, skippedExport);
  }
}
