package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;

/**
 * Proposes owner shares for {@link OwnerShareBalancer} to try, from rough estimates of the links'
 * rates.
 *
 * <p>It prefers "fast-only" shares, in which the slowest members own nothing, for two reasons. A
 * probe turn is too short for a fast link to reach its full rate. And a small range costs more than
 * its bytes, since a link is divided equally among its busy connections however little each has to
 * send.
 */
final class OwnerShareCandidates {
  /** A link counts as faster than the slowest one only from this ratio on. Less could be noise. */
  private static final double MIN_RATE_RATIO = 1.35;

  /** New shares must promise at least this speedup over the equal and the current ones. */
  private static final double MIN_SPEEDUP = 1.1;

  /** Fast-only shares are used if they take less than this multiple of the optimal time. */
  private static final double MAX_FAST_ONLY_SLOWDOWN = 1.2;

  /** A probe may underestimate a fast link by this factor. */
  private static final double MAX_UNDERESTIMATE = 1.6;

  private OwnerShareCandidates() {}

  /** Returns the shares to use, and possibly a second choice to try if those prove too slow. */
  static List<OwnerShares> propose(double[] measured, OwnerShares current) {
    double slowest = Arrays.stream(measured).min().orElseThrow();
    double[] fast =
        Arrays.stream(measured).map(rate -> rate < MIN_RATE_RATIO * slowest ? 0 : rate).toArray();
    double[] rates = Arrays.stream(fast).map(rate -> Math.max(rate, slowest)).toArray();
    OwnerShares equal = OwnerShares.equal(rates.length);
    OwnerShares best = OwnerShares.optimalFor(rates);
    double acceptableTime = MIN_SPEEDUP * best.roundTime(rates);
    if (equal.roundTime(rates) <= acceptableTime) {
      return List.of(equal);
    }
    if (current.roundTime(rates) <= acceptableTime) {
      return List.of(current);
    }
    OwnerShares fastOnly = OwnerShares.optimalFor(fast);
    double fastOnlyTime = fastOnly.roundTime(rates);
    if (fastOnlyTime < MAX_FAST_ONLY_SLOWDOWN * best.roundTime(rates)
        && fastOnlyTime < equal.roundTime(rates)) {
      return List.of(fastOnly);
    }
    return fastOnlyTime / MAX_UNDERESTIMATE < best.roundTime(rates)
        ? List.of(fastOnly, best)
        : List.of(best);
  }
}
