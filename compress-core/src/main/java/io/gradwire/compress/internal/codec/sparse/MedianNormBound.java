package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.internal.kernel.SparseVector;
import java.util.Arrays;
import java.util.List;

/**
 * Limits how far one of several sparse addends can move their sum: an addend that is longer than a
 * multiple of the median norm is scaled down to that length.
 */
final class MedianNormBound {
  private MedianNormBound() {}

  /**
   * Returns each addend's factor, of at most 1. Empty addends do not count, and of two middle norms
   * the larger is the median, so two addends never bound each other.
   */
  static float[] factors(List<SparseVector> addends, double multiple) {
    float[] factors = new float[addends.size()];
    Arrays.fill(factors, 1);
    if (addends.size() < 3 || Double.isInfinite(multiple)) {
      return factors;
    }
    double[] norms = addends.stream().mapToDouble(MedianNormBound::norm).toArray();
    double[] sorted = Arrays.stream(norms).filter(norm -> norm > 0).sorted().toArray();
    for (int i = 0; i < norms.length; i++) {
      if (norms[i] > 0) {
        factors[i] = (float) Math.min(1, multiple * sorted[sorted.length / 2] / norms[i]);
      }
    }
    return factors;
  }

  private static double norm(SparseVector entries) {
    double squares = 0;
    for (int i = 0; i < entries.size(); i++) {
      squares += (double) entries.value(i) * entries.value(i);
    }
    return Math.sqrt(squares);
  }
}
