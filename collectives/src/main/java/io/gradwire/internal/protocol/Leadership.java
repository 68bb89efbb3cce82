package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Roster;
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
public final class Leadership {
  /** The leader of each view in which the running round may still turn out to have finished. */
  private final TreeMap<Integer, Integer> leadersByView = new TreeMap<>();

  private volatile int leader = Control.Leader.NOBODY;

  /**
   * Whether the program has been told that it leads, since the latest step, and since the latest
   * round unless the leader follows views.
   */
  private volatile boolean announced;

  /** Whether the program's last answer since the latest step was that it does not lead. */
  private volatile boolean skippedExport;

  private boolean followsViews;

  /** The number of rounds after which a leader finished the job, or -1. */
  private long finishedAfter = -1;

  /** The newest view, if the leader follows views. */
  private @Nullable Roster newest;

  /** The view from which the leader was taken if the leader follows views, and otherwise 0. */
  private int leaderView;

  /** Returns the leader's rank, or -1 while this worker is joining. Any thread may call it. */
  public int leader() {
    return leader;
  }

  /** The program has been told whether this worker leads. Any thread may say so. */
  public void answered(boolean leads) {
    announced = leads;
    skippedExport = !leads;
  }

  /** Makes the leader change with each view, for workers whose steps are not rounds of this group. */
  public synchronized void followViews() {
    followsViews = true;
  }

  /**
   * A worker begins a training step, so the job is not finished. If the leader follows views and
   * has closed, the next in line takes the lead here. Any thread may say so.
   */
  public synchronized void stepBegins(int rank) {
    announced = false;
    skippedExport = false;
    if (finishedAfter >= 0 && newest != null && newest.host().rank() == rank) {
      finishedAfter = -1;
      follow(newest);
    }
  }

  /** Called when this worker is in a new view. {@code founds} is true for the group's first view. */
  synchronized void viewInstalled(Roster view, boolean founds) {
    leadersByView.put(view.view(), view.host().rank());
    newest = followsViews ? view : null;
    if (founds || (followsViews && finishedAfter < 0)) {
      follow(view);
    }
  }

  private void follow(Roster view) {
    leaderView = followsViews ? view.view() : 0;
    setLeader(view.host().rank());
  }

  synchronized void roundFinished(Result result) {
    leader = leadersByView.getOrDefault(result.view(), result.ranks().get(0));
    leadersByView.headMap(result.view()).clear();
    if (!followsViews) {
      announced = false;
    }
  }

  synchronized void evicted() {
    newest = null;
    leadersByView.clear();
    setLeader(Control.Leader.NOBODY);
  }

  private void setLeader(int rank) {
    if (leader != rank) {
      leader = rank;
      announced = false;
    }
  }

  /** Whether closing now would finish the job. */
  boolean isAnnounced() {
    return announced;
  }

  synchronized void jobFinished(long rounds) {
    finishedAfter = rounds;
  }

  /** Fails a joiner's call if the leader has finished the job, all older members have gone, and the joiner counts its own epochs from a late start. It would otherwise train the finished model further on part of the data, and export it a second time. Any other training loop continues only if the job is not finished. */
  synchronized void requireUnfinishedJob(Sequence sequence, Estate estate) {
    Circle circle = sequence.circle();
    if (finishedAfter == sequence.finished()
        && circle != null
        && circle.isHost()
        && estate.isLoopBehind()) {
      throw new GroupLostException(
          "the leader has finished the job, or failed, and this worker trains no further, since it"
              + " joined later and counts its own epochs; to end together with the others, loop by"
              + " replica.epoch() or replica.step()");
    }
  }

  synchronized Control.Leader report(long rounds) {
    return new Control.Leader(rounds + leaderView, leader, finishedAfter == rounds, skippedExport);
  }
}
