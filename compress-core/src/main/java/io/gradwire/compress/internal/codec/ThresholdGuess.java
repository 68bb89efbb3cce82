package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.kernel.Selection;

/**
 * Guesses a floor just below the next step's threshold, so that the search collects few more than k
 * candidates. A guess that is too high costs a second search. No guess changes a result.
 *
 * <p>It follows the drift of the threshold and the scatter around that drift, as TCP follows round
 * trips. It works on keys, which are close to logarithms.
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

  /** Takes the least magnitude of a full selection, or 0. */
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
