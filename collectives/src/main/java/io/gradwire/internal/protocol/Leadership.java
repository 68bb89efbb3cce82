package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Roster;
import java.util.TreeMap;

/**
 * Knows which member leads, and whether a leader has finished the job.
 *
 * <p>The leader is the longest-standing member of the latest round. A worker that joined later may
 * have started its loop again, so it would reach the end, and export the model, too late.
 *
 * <p>A leader finishes the job if its program asks whether it leads, and then closes with no round
 * between. That is how a program exports the model.
 */
public final class Leadership {
  /** The leader of each view in which the running round may yet turn out to have finished. */
  private final TreeMap<Integer, Integer> leadersByView = new TreeMap<>();

  private volatile int leader = Control.Leader.NOBODY;

  /** Whether the program has been told that it leads, since the latest round. */
  private volatile boolean announced;

  private boolean followsViews;

  /** The count of rounds after which a leader finished the job, or -1. */
  private long finishedAfter = -1;

  /** The leader's rank, which is no rank while this worker is joining. Any thread may ask. */
  public int leader() {
    return leader;
  }

  /** The program has been told that this worker leads. Any thread may say so. */
  public void announce() {
    announced = true;
  }

  /** Has the leader change with each view, for workers whose steps are not this group's rounds. */
  public void followViews() {
    followsViews = true;
  }

  /** This worker is in a new view, which is the group's first if it {@code founds} that. */
  void viewInstalled(Roster view, boolean founds) {
    leadersByView.put(view.view(), view.host().rank());
    if (founds || (followsViews && finishedAfter < 0)) {
      setLeader(view.host().rank());
    }
  }

  void roundFinished(Result result) {
    leader = leadersByView.getOrDefault(result.view(), result.ranks().get(0));
    leadersByView.headMap(result.view()).clear();
    announced = false;
  }

  void evicted() {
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

  void jobFinished(long rounds) {
    finishedAfter = rounds;
  }

  /**
   * Fails a joiner's call if its replica has outlasted all that were there before it. It would
   * train the finished model further, on a part of the data, and then export it a second time.
   */
  void requireUnfinishedJob(Sequence sequence, Estate estate) {
    Circle circle = sequence.circle();
    if (finishedAfter == sequence.finished()
        && circle != null
        && circle.isHost()
        && !estate.models().isEmpty()) {
      throw new GroupLostException(
          "the leader has finished the job and closed, so this worker, which joined later, trains"
              + " no further; to end together with the others, loop by replica.epoch() or"
              + " replica.step()");
    }
  }

  Control.Leader report(long rounds) {
    return new Control.Leader(rounds, leader, finishedAfter == rounds);
  }
}
