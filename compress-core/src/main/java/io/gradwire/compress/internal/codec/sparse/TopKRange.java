package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.state.ErrorFeedback;
import io.gradwire.compress.internal.codec.state.OwnerSlicing;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/**
 * Parts that share one top-k selection and one section of a sparse frame, with their residual.
 * {@link SparseCodec} holds a list of these.
 */
final class TopKRange {
  /** The largest fp16 value that is also exact in bf16. */
  private static final float MAX_FP16_EXACT_IN_BF16 = 65_280;

  /** A prime, so that no column of a matrix goes to a single owner. */
  static final int STRIPE_WIDTH = 61;

  /** When there are many ranges, each is split only so far that a slice has this many entries. */
  private static final int MIN_SLICE_ENTRIES = 32;

  final PartView parts;
  final SparseSectionCodec section;
  final RangeResiduals residuals;
  final List<TopKOwnerSlice> slices = new ArrayList<>();

  /** The entries in the last frame. */
  final SparseVector selected = new SparseVector();

  private final SparseSpec spec;
  private final Layout.Kind kind;
  private final Kernels kernels;
  private float magnitude;

  /** The parts must be of one kind, and not all empty. */
  TopKRange(
      SparseSpec spec, Kernels kernels, ErrorFeedback feedback, PartView parts, int worldSize) {
    this.spec = spec;
    this.kernels = kernels;
    this.parts = parts;
    kind = parts.parts().get(0).kind();
    requireSelectable(entryCount(spec.densityAt(0)));
    section = new SparseSectionCodec(parts.length(), bits());
    OwnerSlicing.Striped slicing = slicing(worldSize);
    residuals = feedback.addRange(parts, momentumUpdate(1).momentum() > 0, slicing);
    for (int slice = 0; slice < slicing.count(); slice++) {
      slices.add(new TopKOwnerSlice(this, kernels, slicing.partition(slice), spec.densityAt(0)));
    }
  }

  private void requireSelectable(long entries) {
    if (entries > SparseVector.MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s would select %d entries at once, and the limit is %d; lower the density, drop the"
                  + " warm-up, or use scope=tensor",
              spec.text(),
              entries,
              SparseVector.MAX_SIZE));
    }
  }

  private OwnerSlicing.Striped slicing(int worldSize) {
    int minEntries = isCompressed() && !spec.perPart() ? 1 : MIN_SLICE_ENTRIES;
    int count = (int) Math.max(1, Math.min(worldSize, entryCount(spec.density()) / minEntries));
    // A short range gets narrower stripes, so that every slice has several.
    int width = (int) Math.max(1, Math.min(STRIPE_WIDTH, parts.length() / (8L * count)));
    return new OwnerSlicing.Striped(parts.length(), count == 1 ? TensorTile.SIZE : width, count);
  }

  boolean isStatistic() {
    return kind == Layout.Kind.STATISTIC;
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
    return isStatistic()
        ? new MomentumUpdate(1, 0, false)
        : new MomentumUpdate(scale, (float) spec.momentum(), spec.nesterov());
  }

  /**
   * Throws if a gradient is not finite or could overflow.
   *
   * @param norm the gradient's norm without the statistics, or NaN if unknown. It bounds every
   *     element, which saves a pass.
   */
  void checkGradient(Tensor whole, float scale, float norm) {
    magnitude = norm;
    if (!isStatistic()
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

  /** Distributes the entries of the last frame to the slices. */
  void distributeEntries() {
    StridedPartition partition = slices.get(0).partition;
    int[] counts = new int[slices.size()];
    for (int i = 0; i < selected.size(); i++) {
      counts[partition.sliceOf(selected.index(i))]++;
    }
    for (int slice = 0; slice < counts.length; slice++) {
      slices.get(slice).own.resetForAbout(counts[slice], slices.get(slice).limit);
    }
    for (int i = 0; i < selected.size(); i++) {
      long index = selected.index(i);
      slices
          .get(partition.sliceOf(index))
          .own
          .add(partition.indexInSlice(index), selected.value(i));
    }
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
