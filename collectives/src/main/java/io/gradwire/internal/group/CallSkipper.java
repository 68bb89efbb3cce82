package io.gradwire.internal.group;

import io.gradwire.Round;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Handles the collective calls that a new or evicted worker makes before its next join point. The
 * worker skips them, so that its program gets to that point. If the program has no join point, it
 * would run on alone for ever, so the call throws instead.
 */
final class CallSkipper {
  private static final Logger LOG = LoggerFactory.getLogger(CallSkipper.class);

  /** Names the sub-group. Empty for the world. */
  private final String errorPrefix;

  private volatile boolean hasJoinPoint;
  private boolean warned;

  CallSkipper(String errorPrefix) {
    this.errorPrefix = errorPrefix;
  }

  /** Records that the program has created a reducer, or has called {@code joinPoint}. */
  void expectJoinPoints() {
    hasJoinPoint = true;
  }

  void onRoundFinished() {
    warned = false;
  }

  Round skip(String call, int rank) {
    if (!hasJoinPoint) {
      throw new IllegalStateException(
          errorPrefix
              + call
              + ": this worker is new to the running group, or was evicted, and joins only at a"
              + " replica's step, a reducer's round or joinPoint(); call joinPoint() on every rank"
              + " at the start of each step, and leave out the calls before the first step while"
              + " view().isJoining()");
    }
    if (!warned) {
      warned = true;
      LOG.warn(
          "{}Rank {} skips {} and all other collective calls until it joins at its next step",
          errorPrefix,
          rank,
          call);
    }
    return new SkippedRound(rank);
  }
}
