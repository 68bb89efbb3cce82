package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import java.util.function.DoubleConsumer;

/**
 * Estimates a floor just below the next step's top-k threshold, so that the search collects only a
 * few more than k candidates. An estimate that is too high costs a second search, but never changes
 * the result.
 *
 * <p>It tracks the threshold's drift and the deviation around that drift, as TCP estimates round
 * trips. It works on the bits of the magnitudes, which are close to logarithms.
 */
public final class ThresholdEstimator {
  private static final double OCTAVE = 1 << 23;
  private static final double MIN_MARGIN = OCTAVE / 256;
  private static final double DEVIATIONS = 3;

  private int lastKey;
  private double drift;
  private double deviation = OCTAVE / 16;

  /** Finds the k largest magnitudes of a tensor, without zeros. */
  public void select(Kernels kernels, Tensor v, int k, SparseVector out) {
    select(kernels, v, k, out, floor -> kernels.select(v, k, (float) floor, out));
  }

  /**
   * The same with another first search, which takes the floor. Returns the threshold: the smallest
   * selected magnitude, or 0 if fewer than k were selected.
   */
  float select(Kernels kernels, Tensor v, int k, SparseVector out, DoubleConsumer firstSearch) {
    float floor = k < v.length() ? floor() : 0;
    firstSearch.accept(floor);
    if (out.size() < k && floor > 0) {
      kernels.select(v, k, 0, out);
    }
    int minKey = out.size() < k ? 0 : Integer.MAX_VALUE;
    for (int i = 0; i < out.size(); i++) {
      minKey = Math.min(minKey, SparseVector.magnitudeKey(out.value(i)));
    }
    float threshold = Float.intBitsToFloat(minKey);
    observe(threshold);
    return threshold;
  }

  float floor() {
    double key = lastKey + drift - DEVIATIONS * deviation - MIN_MARGIN;
    return lastKey == 0
        ? 0
        : Float.intBitsToFloat(
            (int) Math.max(0, Math.min(key, SparseVector.magnitudeKey(Float.MAX_VALUE))));
  }

  void observe(float threshold) {
    int key = SparseVector.magnitudeKey(threshold);
    if (lastKey != 0 && key != 0) {
      double error = (key - lastKey) - drift;
      drift += error / 2;
      deviation += (Math.abs(error) - deviation) / 4;
    }
    lastKey = key;
  }
}
