package io.gradwire.compress.internal.codec;

import io.gradwire.compress.NonFiniteException;
import java.util.Locale;

/** The errors with which a stateful codec refuses a gradient. */
public final class GradientChecks {
  private GradientChecks() {}

  /** Returns a gradient's largest magnitude, or throws if it is not finite. */
  public static float requireFinite(float magnitude) {
    if (!Float.isFinite(magnitude)) {
      throw new NonFiniteException(
          "the gradient holds NaN or infinity, so the compressor left it out; skip this step, or"
              + " lower the learning rate or the loss scale");
    }
    return magnitude;
  }

  public static NonFiniteException overflow(float magnitude) {
    return new NonFiniteException(
        String.format(
            Locale.ROOT,
            "a gradient of magnitude %s could overflow the residual, so the compressor left it out;"
                + " lower the learning rate or the loss scale",
            magnitude));
  }

  public static NonFiniteException outOfRange(float magnitude, String codec, float largest) {
    return new NonFiniteException(
        String.format(
            Locale.ROOT,
            "a gradient of magnitude %s overflows %s, which holds up to %s, so the compressor left"
                + " it out; lower the loss scale, or use a codec with more range such as int8",
            magnitude,
            codec,
            largest));
  }
}
