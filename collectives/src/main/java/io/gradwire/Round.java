package io.gradwire;

import java.time.Duration;
import java.util.List;
import java.util.Map;

/**
 * What happened in one collective call. Immutable. Do not implement this interface; later versions
 * add methods.
 */
public interface Round {
  /** Why a member's tensor is not in the result. Later versions may add constants. */
  enum Reason {
    /** It passed a weight of 0. */
    NO_WEIGHT,
    /** Its gradient held NaN or infinity, or would have overflowed its codec or its residual. */
    NOT_FINITE,
    /** It has just caught up with the group, and its tensor is from before that. */
    STALE
  }

  /** The group's count of calls before this one. The same on every rank. */
  long number();

  /** The ranks whose tensors are in the result, ascending. The same on every rank. */
  List<Integer> contributors();

  /**
   * The ranks, ascending, that entered the running group in this round: new, restarted, or back
   * from an eviction. A reducer's round also lists those that entered at other calls since its
   * previous one. They have missed earlier results. The same on every rank.
   */
  List<Integer> joined();

  /** The members that were left out, with the reasons. The same on every rank. */
  Map<Integer, Reason> leftOut();

  /** The sum of the contributors' weights. The same on every rank. */
  double totalWeight();

  /** What this worker sent to all peers together for this round, headers included. */
  long bytesSent();

  /** The size of this worker's contribution: its frame, or its tensor if that went dense. */
  long frameBytes();

  /** The time spent checking and compressing. */
  Duration encodeTime();

  /** The time spent sending, and waiting for the link and for slower peers. */
  Duration wireTime();

  /** The time spent decoding and summing. */
  Duration decodeTime();
}
