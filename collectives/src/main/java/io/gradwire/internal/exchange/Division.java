package io.gradwire.internal.exchange;

import java.util.List;

/**
 * How the owners of one dense round divide its tensor.
 *
 * @param turns in a survey, the owners that each have everyone's links to themselves in turn, for
 *     the first {@code turnLength} elements of their ranges
 */
record Division(Shares shares, List<Integer> turns, long turnLength) {
  static Division by(Shares shares) {
    return new Division(shares, List.of(), 0);
  }

  boolean isSurvey() {
    return !turns.isEmpty();
  }

  /** As {@link Shares#cut}, where the shares divide what the turns leave. */
  long[] cut(long length) {
    long[] bounds = shares.cut(length - turns.size() * turnLength);
    for (int owner : turns) {
      for (int later = owner + 1; later < bounds.length; later++) {
        bounds[later] += turnLength;
      }
    }
    return bounds;
  }
}
