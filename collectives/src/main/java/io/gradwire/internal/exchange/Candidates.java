package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;

/**
 * Says which shares are worth trying on links whose rates are known only roughly.
 *
 * <p>It leans to shares in which the slowest members own nothing. A turn is too short for a fast
 * link to show all that it has, and small ranges cost more than their bytes, since a link is
 * divided equally among its busy connections, whatever each has left to send.
 */
final class Candidates {
  /** A link counts as faster than the slowest only from this ratio on. Less could be noise. */
  private static final double DISTINCT = 1.35;

  /** Other shares must promise a round this many times as fast. */
  private static final double WORTHWHILE = 1.1;

  /** Lean shares that take at most this many times as long as the best are as good. */
  private static final double NEARLY = 1.2;

  /** By this factor a survey may fall short of a fast link. */
  private static final double SHORTFALL = 1.6;

  private Candidates() {}

  /** The shares to use, and perhaps others to try if those fail. */
  static List<Shares> on(double[] measured, Shares present) {
    double slowest = Arrays.stream(measured).min().orElseThrow();
    double[] fast =
        Arrays.stream(measured).map(rate -> rate < DISTINCT * slowest ? 0 : rate).toArray();
    double[] rates = Arrays.stream(fast).map(rate -> Math.max(rate, slowest)).toArray();
    Shares equal = Shares.equal(rates.length);
    Shares best = Shares.following(rates);
    double worthwhile = WORTHWHILE * best.time(rates);
    if (equal.time(rates) <= worthwhile) {
      return List.of(equal);
    }
    if (present.time(rates) <= worthwhile) {
      return List.of(present);
    }
    Shares lean = Shares.following(fast);
    double leanTime = lean.time(rates);
    if (leanTime < NEARLY * best.time(rates) && leanTime < equal.time(rates)) {
      return List.of(lean);
    }
    return leanTime / SHORTFALL < best.time(rates) ? List.of(lean, best) : List.of(best);
  }
}
