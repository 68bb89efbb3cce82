package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import java.util.Locale;

/** The checks and error messages that all stateful codecs share. */
final class CodecChecks {
  static final String STEPS_ENTRY = "codec/steps";

  /** Low enough that a restored step count cannot overflow. */
  private static final long MAX_STEPS = Long.MAX_VALUE / 2;

  private CodecChecks() {}

  /** Returns a gradient's largest magnitude, or throws if it is not finite. */
  static float requireFinite(float magnitude) {
    if (!Float.isFinite(magnitude)) {
      throw new NonFiniteException(
          "the gradient holds NaN or infinity, so the compressor left it out; skip this step, or"
              + " lower the learning rate or the loss scale");
    }
    return magnitude;
  }

  static NonFiniteException overflow(float magnitude) {
    return new NonFiniteException(
        String.format(
            Locale.ROOT,
            "a gradient of magnitude %s could overflow the residual, so the compressor left it out;"
                + " lower the learning rate or the loss scale",
            magnitude));
  }

  static NonFiniteException outOfRange(float magnitude, String codec, float largest) {
    return new NonFiniteException(
        String.format(
            Locale.ROOT,
            "a gradient of magnitude %s overflows %s, which holds up to %s, so the compressor left"
                + " it out; lower the loss scale, or use a codec with more range such as int8",
            magnitude,
            codec,
            largest));
  }

  static CheckpointException overflow(CheckpointEntryReader in) {
    return in.error(
        "adding its state could overflow the residual, so the compressor left it out; lower the"
            + " learning rate or the loss scale");
  }

  static void requireFiniteScale(float scale) {
    if (!Float.isFinite(scale)) {
      throw new IllegalArgumentException("the scale is " + scale + "; pass a finite one");
    }
  }

  /** Reads the saved step count, and throws if it is out of range. */
  static long savedSteps(CheckpointEntryReader in) {
    long steps = in.number(STEPS_ENTRY);
    if (steps < 0 || steps > MAX_STEPS) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "it counts %d steps, which is impossible; use another checkpoint",
              steps));
    }
    return steps;
  }

  static void requireOpen(boolean closed) {
    if (closed) {
      throw new IllegalStateException("the compressor is closed; make a new one");
    }
  }
}
