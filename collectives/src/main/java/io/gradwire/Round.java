package io.gradwire;

import java.time.Duration;
import java.util.List;
import java.util.Map;

/**
 * The outcome and statistics of one collective call. Immutable. Do not implement this interface;
 * later versions add methods.
 */
public interface Round {
  /** Why a member's tensor is not in the result. Later versions may add constants. */
  enum Reason {
    /** The member passed a weight of 0. */
    NO_WEIGHT,
    /**
     * The member's gradient held NaN or infinity, or would have overflowed its codec or its
     * residual.
     */
    NOT_FINITE,
    /** The worker's tensor was computed before it had caught up with the group. */
    STALE
  }

  /** How many collective calls the group made before this one. The same on every rank. */
  long number();

  /** The ranks whose tensors are in the result, ascending. The same on every rank. */
  List<Integer> contributors();

  /**
   * The ranks, ascending, that joined the running group in this round: new, restarted, or back from
   * an eviction. They have missed earlier results. A reducer's round also lists the ranks that
   * joined at other join points since that reducer's previous round. The same on every rank.
   */
  List<Integer> joined();

  /** The members that were left out, with the reasons. The same on every rank. */
  Map<Integer, Reason> leftOut();

  /** The sum of the contributors' weights. The same on every rank. */
  double totalWeight();

  /** The bytes that this worker sent to all peers for this round, headers included. */
  long bytesSent();

  /**
   * The size of this worker's contribution: its frame, or its tensor if that was sent uncompressed.
   */
  long frameBytes();

  /** The time spent checking and compressing. */
  Duration encodeTime();

  /** The time spent sending, and waiting for the link and for slower peers. */
  Duration wireTime();

  /** The time spent decoding and summing. */
  Duration decodeTime();
}
