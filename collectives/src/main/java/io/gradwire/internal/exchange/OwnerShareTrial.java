package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Checks for {@link OwnerShareBalancer} that unequal shares really are faster, by comparing their
 * rounds with the latest rounds under equal shares.
 */
final class OwnerShareTrial {
  private static final int KEPT_ROUNDS = 3;

  /** The rounds to ignore after a change of shares, while TCP adapts its rates. */
  private static final int GRACE_ROUNDS = 2;

  /**
   * A slow round adds a strike and a fast round removes one. Fewer strikes than this could be a
   * brief stall.
   */
  private static final int MAX_STRIKES = 4;

  /**
   * If alternative shares are waiting to be tried, a round must take at most this fraction of the
   * time under equal shares.
   */
  private static final double REQUIRED_TIME_RATIO = 0.95;

  /**
   * The baseline, keyed by the highest bit of the round's size, since small rounds cost more per
   * byte.
   */
  private final Map<Long, Queue<Double>> equalMicrosPerByte = new HashMap<>();

  private @Nullable OwnerShares candidate;
  private double maxTimeRatio;
  private int graceRoundsLeft;
  private int strikes;
  private double lostMicros;

  void begin(OwnerShares shares, boolean hasAlternative) {
    candidate = shares;
    maxTimeRatio = hasAlternative ? REQUIRED_TIME_RATIO : 1;
    graceRoundsLeft = GRACE_ROUNDS;
    strikes = 0;
    lostMicros = 0;
  }

  void recordRound(OwnerShares shares, long bytes, int micros) {
    Queue<Double> baseline =
        equalMicrosPerByte.computeIfAbsent(Long.highestOneBit(bytes), size -> new ArrayDeque<>());
    if (shares.isEqualSplit()) {
      baseline.add((double) micros / bytes);
      if (baseline.size() > KEPT_ROUNDS) {
        baseline.remove();
      }
    } else if (shares.equals(candidate) && graceRoundsLeft > 0) {
      graceRoundsLeft--;
    } else if (shares.equals(candidate) && !baseline.isEmpty()) {
      double equalMicros =
          baseline.stream().sorted().toList().get((baseline.size() - 1) / 2) * bytes;
      strikes = Math.max(0, strikes + (micros > maxTimeRatio * equalMicros ? 1 : -1));
      lostMicros = strikes == 0 ? 0 : lostMicros + Math.max(0, micros - equalMicros);
    }
  }

  boolean hasFailed() {
    return strikes >= MAX_STRIKES;
  }

  /**
   * Returns how much longer the rounds that led to the failure took than they would have under
   * equal shares.
   */
  double lostMicros() {
    return lostMicros;
  }
}
