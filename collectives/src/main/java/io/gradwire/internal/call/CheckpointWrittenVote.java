package io.gradwire.internal.call;

/**
 * Lets a worker learn whether all members have written a checkpoint, without an extra round trip.
 * Each member votes with one bit in its next round.
 */
public interface CheckpointWrittenVote {
  /**
   * Called when a round begins. Returns whether this worker has saved successfully since its last
   * round.
   */
  boolean castVote();

  /**
   * Called when that round has finished. Neither count includes the workers that were lost or have
   * joined since the previous round, since nothing is known about them.
   *
   * @param saved the members that had saved
   * @param notSaved the members that had not
   */
  void onVotesCounted(int saved, int notSaved);
}
