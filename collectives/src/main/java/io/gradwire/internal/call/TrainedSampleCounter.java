package io.gradwire.internal.call;

import java.util.Set;
import java.util.SortedMap;

/**
 * Lets every member learn how many samples the others have trained on, without an extra round trip.
 * Each member's count travels in its OPEN message of a reducer's round.
 */
public interface TrainedSampleCounter {

  /** The count of a member that has stopped training, and waits for the others at a barrier. */
  int WAITING = -1;

  /**
   * What a finished round tells about the members. It is the same on all of them.
   *
   * @param trained for every member, the samples behind its contribution
   * @param joined the members that have just joined, and have dropped what they had trained on
   * @param paused whether a member waits at a barrier that the others have yet to reach
   */
  record RoundCounts(SortedMap<Integer, Integer> trained, Set<Integer> joined, boolean paused) {}

  /** This worker's count for the round that begins, or {@link #WAITING}. */
  int announce(boolean hasWeight);

  void onRoundFinished(RoundCounts counts);

  /** Encodes the group's position in the data before the running round, for a join ticket. */
  byte[] ticket();

  void applyTicket(byte[] ticket);
}
