package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** Checks for {@link Allotment} that unequal shares really are faster, by comparing their rounds with the latest rounds under equal shares. */
final class Trial {
  private static final int KEPT_ROUNDS = 3;

  /** The rounds to ignore after a change of shares, while TCP adapts its rates. */
  private static final int GRACE_ROUNDS = 2;

  /** A slow round adds a strike and a fast round removes one. Fewer strikes than this could be a brief stall. */
  private static final int MAX_STRIKES = 4;

  /** If alternative shares are waiting to be tried, a round must take at most this fraction of the time under equal shares. */
  private static final double CLEARLY = 0.95;

  /** The baseline, keyed by the highest bit of the round's size, since small rounds cost more per byte. */
  private final Map<Long, Queue<Double>> equalPaces = new HashMap<>();

  private @Nullable Shares judged;
  private double allowed;
  private int grace;
  private int strikes;
  private double lostMicros;

  void begin(Shares shares, boolean hasRival) {
    judged = shares;
    allowed = hasRival ? CLEARLY : 1;
    grace = GRACE_ROUNDS;
    strikes = 0;
    lostMicros = 0;
  }

  void add(Shares shares, long bytes, int micros) {
    Queue<Double> paces =
        equalPaces.computeIfAbsent(Long.highestOneBit(bytes), size -> new ArrayDeque<>());
    if (shares.areEqual()) {
      paces.add((double) micros / bytes);
      if (paces.size() > KEPT_ROUNDS) {
        paces.remove();
      }
    } else if (shares.equals(judged) && grace > 0) {
      grace--;
    } else if (shares.equals(judged) && !paces.isEmpty()) {
      double equalMicros = paces.stream().sorted().toList().get((paces.size() - 1) / 2) * bytes;
      strikes = Math.max(0, strikes + (micros > allowed * equalMicros ? 1 : -1));
      lostMicros = strikes == 0 ? 0 : lostMicros + Math.max(0, micros - equalMicros);
    }
  }

  boolean hasFailed() {
    return strikes >= MAX_STRIKES;
  }

  /** Returns how much longer the rounds that led to the failure took than they would have under equal shares. */
  double lostMicros() {
    return lostMicros;
  }
}
