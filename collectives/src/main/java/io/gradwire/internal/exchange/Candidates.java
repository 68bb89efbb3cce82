package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;

/**
 * Proposes owner shares for {@link Allotment} to try, from rough estimates of the links' rates.
 * <p>It prefers "fast-only" shares, in which the slowest members own nothing, for two reasons. A probe turn is too short for a fast link to reach its full rate. And a small range costs more than its bytes, since a link is divided equally among its busy connections however little each has to send.
 */
final class Candidates {
  /** A link counts as faster than the slowest one only from this ratio on. Less could be noise. */
  private static final double DISTINCT = 1.35;

  /** New shares must promise at least this speedup over the equal and the current ones. */
  private static final double WORTHWHILE = 1.1;

  /** Fast-only shares are used if they take less than this multiple of the optimal time. */
  private static final double NEARLY = 1.2;

  /** A probe may underestimate a fast link by this factor. */
  private static final double SHORTFALL = 1.6;

  private Candidates() {}

  /** Returns the shares to use, and possibly a second choice to try if those prove too slow. */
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
