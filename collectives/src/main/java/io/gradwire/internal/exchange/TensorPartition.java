package io.gradwire.internal.exchange;

import java.util.List;

/**
 * How the tensor of one dense round is divided among its owners.
 *
 * @param probedOwners in a probe round, the owners that take turns at having all links to
 *     themselves; otherwise empty
 * @param turnLength how many elements at the start of a probed owner's range are sent in its turn
 */
record TensorPartition(OwnerShares shares, List<Integer> probedOwners, long turnLength) {
  static TensorPartition withoutProbe(OwnerShares shares) {
    return new TensorPartition(shares, List.of(), 0);
  }

  boolean isProbe() {
    return !probedOwners.isEmpty();
  }

  /**
   * Like {@link OwnerShares#rangeBounds}, but each probed owner first gets {@code turnLength}
   * elements, and the shares divide the rest.
   */
  long[] rangeBounds(long length) {
    long[] bounds = shares.rangeBounds(length - probedOwners.size() * turnLength);
    for (int owner : probedOwners) {
      for (int later = owner + 1; later < bounds.length; later++) {
        bounds[later] += turnLength;
      }
    }
    return bounds;
  }
}
