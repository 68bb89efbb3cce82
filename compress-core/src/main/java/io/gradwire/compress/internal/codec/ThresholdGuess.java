package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.kernel.Selection;

/**
 * Estimates a floor just below the next step's top-k threshold, so that the search collects only a few more than k candidates. An estimate that is too high costs a second search, but never changes the result.
 *
 * <p>It tracks the threshold's drift and the deviation around that drift, as TCP estimates round trips. It works on the bits of the magnitudes, which are close to logarithms.
 */
final class ThresholdGuess {
  private static final double OCTAVE = 1 << 23;
  private static final double LEAST_MARGIN = OCTAVE / 256;
  private static final double DEVIATIONS = 3;

  private int last;
  private double drift;
  private double scatter = OCTAVE / 16;

  float floor() {
    double key = last + drift - DEVIATIONS * scatter - LEAST_MARGIN;
    return last == 0
        ? 0
        : Float.intBitsToFloat((int) Math.max(0, Math.min(key, Selection.key(Float.MAX_VALUE))));
  }

  /** Records a step's threshold: the smallest selected magnitude, or 0 if fewer than k were selected. */
  void observe(float threshold) {
    int key = Selection.key(threshold);
    if (last != 0 && key != 0) {
      double error = (key - last) - drift;
      drift += error / 2;
      scatter += (Math.abs(error) - scatter) / 4;
    }
    last = key;
  }
}
