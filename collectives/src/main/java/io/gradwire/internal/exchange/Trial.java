package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** Holds the rounds under unequal shares against the latest under equal ones. */
final class Trial {
  private static final int KEPT_ROUNDS = 3;

  /** So many rounds after a change are not judged, while TCP finds its new rates. */
  private static final int GRACE_ROUNDS = 2;

  /** A slow round adds a strike and a fast one takes one away. Fewer may be a stall. */
  private static final int MAX_STRIKES = 4;

  /** Shares that keep others from a trial must take at most this part of the time. */
  private static final double CLEARLY = 0.95;

  /** Microseconds a byte, by the highest bit of the size, since small rounds pay more for each. */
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

  /** What the rounds that led to the failure took beyond equal shares. */
  double lostMicros() {
    return lostMicros;
  }
}
