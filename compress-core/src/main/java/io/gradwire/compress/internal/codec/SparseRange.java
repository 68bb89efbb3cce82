package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.BitWriter;
import io.gradwire.compress.internal.frame.Section;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.tensor.HalfFloats;
import java.math.BigDecimal;
import java.math.RoundingMode;
import org.jspecify.annotations.Nullable;

/** Parts that share one top-k selection and one section of a sparse frame, with their residual. {@link SparseCodec} holds a list of these. */
final class SparseRange {
  /** The largest fp16 value that is also exact in bf16. */
  private static final float LARGEST_IN_BOTH_HALVES = 65_280;

  final PartView parts;
  final Layout.Kind kind;
  final Section section;

  /** The entries in the last frame. */
  final Selection selected = new Selection();

  @Nullable Residual residual;
  StripedCarry carry;

  private final SparseSpec spec;
  private final float momentum;
  private final Kernels kernels;
  private float magnitude;

  SparseRange(SparseSpec spec, float momentum, Kernels kernels, PartView parts, Layout.Kind kind) {
    this.spec = spec;
    this.momentum = momentum;
    this.kernels = kernels;
    this.parts = parts;
    this.kind = kind;
    section = new Section(parts.length(), bits());
    carry = new StripedCarry(kernels, parts);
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

  boolean hasMomentum() {
    return momentum > 0 && kind != Layout.Kind.STATISTIC;
  }

  /** Allocates the residual on first use, so that a compressor which only decodes holds no state. */
  Residual residual() {
    if (residual == null) {
      residual = new Residual(kernels, parts.length(), hasMomentum());
    }
    return residual;
  }

  long count(double density) {
    return count(density, parts.length());
  }

  /** Returns k = ceil(density × length). The product is decimal, so that 7% of 100 is 7 and not 8. */
  long count(double density, long length) {
    return BigDecimal.valueOf(isCompressed() ? density : 1)
        .multiply(BigDecimal.valueOf(length))
        .setScale(0, RoundingMode.CEILING)
        .longValueExact();
  }

  private Recurrence recurrence(float scale) {
    return kind == Layout.Kind.STATISTIC
        ? new Recurrence(1, 0, false)
        : new Recurrence(scale, momentum, Boolean.TRUE.equals(spec.nesterov()));
  }

  /**
   * Throws if a gradient is not finite or could overflow.
   *
   * @param norm the gradient's norm without the statistics, or NaN if unknown. It bounds every element, which saves a pass.
   */
  void admit(Tensor whole, float scale, float norm) {
    magnitude = norm;
    if (kind != Layout.Kind.STATISTIC
        && Float.isFinite(norm)
        && residual().canTake(norm, recurrence(scale))) {
      return;
    }
    magnitude = Refusals.requireFinite(kernels.maxMagnitude(parts.in(whole)));
    if (!residual().canTake(magnitude, recurrence(scale))) {
      throw Refusals.overflow(magnitude);
    }
  }

  /** Adds the gradient that was last checked to the residual, and writes the largest entries. */
  void step(Tensor whole, float scale, double density, BitWriter out) {
    int k = (int) count(density);
    residual().addAndSelect(parts.in(whole), magnitude, recurrence(scale), k, selected);
    clamp(selected, whole.dataType());
    section.write(selected, k, out);
    residual().settle(selected, spec.masking() && isCompressed());
  }

  /** Clamps the values to the range of a data type. The excess stays in the residual. */
  static void clamp(Selection entries, DataType type) {
    float limit = type == DataType.FLOAT16 ? LARGEST_IN_BOTH_HALVES : HalfFloats.largest(type);
    for (int i = 0; i < entries.size(); i++) {
      if (Math.abs(entries.value(i)) > limit) {
        entries.setValue(i, Math.copySign(limit, entries.value(i)));
      }
    }
  }
}
