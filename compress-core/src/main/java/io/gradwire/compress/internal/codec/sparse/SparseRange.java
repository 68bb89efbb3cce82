package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.state.ErrorFeedback;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.tensor.HalfFloats;
import java.math.BigDecimal;
import java.math.RoundingMode;

/**
 * Parts that share one top-k selection and one section of a sparse frame, with their residual.
 * {@link SparseCodec} holds a list of these.
 */
final class SparseRange {
  /** The largest fp16 value that is also exact in bf16. */
  private static final float MAX_FP16_EXACT_IN_BF16 = 65_280;

  final PartView parts;
  final Layout.Kind kind;
  final SparseSection section;
  final RangeResiduals residuals;

  /** The entries in the last frame. */
  final SparseVector selected = new SparseVector();

  private final SparseSpec spec;
  private final float momentum;
  private final Kernels kernels;
  private float magnitude;

  SparseRange(
      SparseSpec spec,
      float momentum,
      Kernels kernels,
      ErrorFeedback feedback,
      PartView parts,
      Layout.Kind kind) {
    this.spec = spec;
    this.momentum = momentum;
    this.kernels = kernels;
    this.parts = parts;
    this.kind = kind;
    section = new SparseSection(parts.length(), bits());
    residuals = feedback.addRange(parts.parts(), momentum > 0 && kind != Layout.Kind.STATISTIC);
  }

  int bits() {
    return isCompressed() ? spec.bits() : Float.SIZE;
  }

  boolean isCompressed() {
    return kind == Layout.Kind.COMPRESSED;
  }

  boolean isLossy() {
    return isCompressed() && (spec.density() < 1 || spec.bits() < Float.SIZE);
  }

  long entryCount(double density) {
    return entryCount(density, parts.length());
  }

  /**
   * Returns k = ceil(density × length). The product is decimal, so that 7% of 100 is 7 and not 8.
   */
  long entryCount(double density, long length) {
    return BigDecimal.valueOf(isCompressed() ? density : 1)
        .multiply(BigDecimal.valueOf(length))
        .setScale(0, RoundingMode.CEILING)
        .longValueExact();
  }

  private MomentumUpdate momentumUpdate(float scale) {
    return kind == Layout.Kind.STATISTIC
        ? new MomentumUpdate(1, 0, false)
        : new MomentumUpdate(scale, momentum, Boolean.TRUE.equals(spec.nesterov()));
  }

  /**
   * Throws if a gradient is not finite or could overflow.
   *
   * @param norm the gradient's norm without the statistics, or NaN if unknown. It bounds every
   *     element, which saves a pass.
   */
  void checkGradient(Tensor whole, float scale, float norm) {
    magnitude = norm;
    if (kind != Layout.Kind.STATISTIC
        && Float.isFinite(norm)
        && residuals.own().canAccumulate(norm, momentumUpdate(scale))) {
      return;
    }
    magnitude = GradientChecks.requireFinite(kernels.maxMagnitude(parts.view(whole)));
    if (!residuals.own().canAccumulate(magnitude, momentumUpdate(scale))) {
      throw GradientChecks.overflow(magnitude);
    }
  }

  /** Adds the gradient that was last checked to the residual, and writes the largest entries. */
  void compress(Tensor whole, float scale, double density, BitWriter out) {
    int k = (int) entryCount(density);
    residuals.own().addAndSelect(parts.view(whole), magnitude, momentumUpdate(scale), k, selected);
    clamp(selected, whole.dataType());
    section.write(selected, k, out);
    residuals.own().subtractSent(selected, spec.masking() && isCompressed());
  }

  /** Clamps the values to the range of a data type. The excess stays in the residual. */
  static void clamp(SparseVector entries, DataType type) {
    float limit = type == DataType.FLOAT16 ? MAX_FP16_EXACT_IN_BF16 : HalfFloats.largest(type);
    for (int i = 0; i < entries.size(); i++) {
      if (Math.abs(entries.value(i)) > limit) {
        entries.setValue(i, Math.copySign(limit, entries.value(i)));
      }
    }
  }
}
