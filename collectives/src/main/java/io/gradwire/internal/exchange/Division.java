package io.gradwire.internal.exchange;

import java.util.List;

/**
 * How the tensor of one dense round is divided among its owners.
 * @param turns in a probe round, the owners that take turns at having all links to themselves; otherwise empty
 * @param turnLength how many elements at the start of a probed owner's range are sent in its turn
 */
record Division(Shares shares, List<Integer> turns, long turnLength) {
  static Division by(Shares shares) {
    return new Division(shares, List.of(), 0);
  }

  boolean isSurvey() {
    return !turns.isEmpty();
  }

  /** Like {@link Shares#cut}, but each probed owner first gets {@code turnLength} elements, and the shares divide the rest. */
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
