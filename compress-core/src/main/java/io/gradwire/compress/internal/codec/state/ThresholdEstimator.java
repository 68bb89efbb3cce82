package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.internal.kernel.SparseVector;

/**
 * Estimates a floor just below the next step's top-k threshold, so that the search collects only a
 * few more than k candidates. An estimate that is too high costs a second search, but never changes
 * the result.
 *
 * <p>It tracks the threshold's drift and the deviation around that drift, as TCP estimates round
 * trips. It works on the bits of the magnitudes, which are close to logarithms.
 */
final class ThresholdEstimator {
  private static final double OCTAVE = 1 << 23;
  private static final double MIN_MARGIN = OCTAVE / 256;
  private static final double DEVIATIONS = 3;

  private int lastKey;
  private double drift;
  private double deviation = OCTAVE / 16;

  float floor() {
    double key = lastKey + drift - DEVIATIONS * deviation - MIN_MARGIN;
    return lastKey == 0
        ? 0
        : Float.intBitsToFloat(
            (int) Math.max(0, Math.min(key, SparseVector.magnitudeKey(Float.MAX_VALUE))));
  }

  /**
   * Records a step's threshold: the smallest selected magnitude, or 0 if fewer than k were
   * selected.
   */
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
