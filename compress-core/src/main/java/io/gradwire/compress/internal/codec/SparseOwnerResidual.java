package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.BitSet;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The equivalent of {@link OwnerResidual} for a sparse range, whose slices are interleaved stripes.
 * It is saved under the same entry names and in the layout's order, so that any world size can load
 * it. Temporary tensors are on the host, because only a garbage collection would free device
 * memory.
 */
final class SparseOwnerResidual {
  private final Kernels kernels;
  private final PartView parts;
  private List<StridedPartition> slices;
  private @Nullable Tensor[] committed = new Tensor[1];

  /**
   * The values after this attempt's merges. Valid only for the slices in {@link #merged}; the other
   * tensors are spare buffers.
   */
  private @Nullable Tensor[] tentative = new Tensor[1];

  private final BitSet merged = new BitSet();

  SparseOwnerResidual(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    slices = List.of(new StridedPartition(parts.length(), TensorTile.SIZE, 1, 0));
  }

  /** Switches to another division into slices, and keeps the values. */
  void setSlices(List<StridedPartition> newSlices) {
    Tensor old = copyWholeRange();
    slices = newSlices;
    committed = new Tensor[newSlices.size()];
    tentative = new Tensor[newSlices.size()];
    merged.clear();
    if (old != null) {
      add(old, 1);
    }
  }

  /** Returns an empty owner residual with the same range and slices. */
  SparseOwnerResidual emptyCopy() {
    SparseOwnerResidual empty = new SparseOwnerResidual(kernels, parts);
    empty.setSlices(slices);
    return empty;
  }

  /** Discards the merges since the last commit. */
  void beginAttempt() {
    merged.clear();
  }

  /**
   * Returns the sum plus the slice's accumulated error. The caller subtracts what it sends from
   * that tensor.
   */
  Tensor merge(int sliceIndex, Tensor sum) {
    Tensor error = merged.get(sliceIndex) ? tentative[sliceIndex] : committed[sliceIndex];
    Tensor spare = tentative[sliceIndex];
    Tensor total =
        spare == null ? kernels.allocate(sum.length()) : kernels.moveToCurrentDevice(spare);
    if (error == null) {
      kernels.copy(sum, total);
    } else {
      kernels.sum(List.of(error, sum), SumCoefficients.firstPlus(1), total);
    }
    kernels.saturate(total, Float.MAX_VALUE);
    tentative[sliceIndex] = total;
    merged.set(sliceIndex);
    return total;
  }

  /**
   * Keeps the error of this attempt's merges, and moves the error of the other slices to the rank's
   * own residual.
   */
  void commit(Supplier<GradientResidual> residual) {
    for (int sliceIndex = 0; sliceIndex < committed.length; sliceIndex++) {
      Tensor old = committed[sliceIndex];
      if (merged.get(sliceIndex)) {
        committed[sliceIndex] = tentative[sliceIndex];
        tentative[sliceIndex] = old;
      } else if (old == null || moveToResidual(old, slices.get(sliceIndex), residual.get())) {
        committed[sliceIndex] = null;
        tentative[sliceIndex] = null;
      }
    }
    merged.clear();
  }

  private boolean moveToResidual(Tensor slice, StridedPartition partition, GradientResidual to) {
    float magnitude = kernels.maxMagnitude(slice);
    if (!to.hasRoomFor(magnitude)) {
      return false;
    }
    Tensor sum = SegmentedTensor.zeros(slice.length());
    kernels.gather(to.residual(), partition, sum);
    kernels.sum(List.of(sum, slice), SumCoefficients.firstPlus(1), sum);
    kernels.scatter(sum, partition, to.residual());
    to.widenBound(magnitude);
    return true;
  }

  /** Adds a copy of the parts with a nonzero error to a checkpoint. */
  void save(CheckpointWriter out) {
    Tensor whole = copyWholeRange();
    if (whole != null) {
      OwnerResidual.save(kernels, parts, whole, out);
    }
  }

  /**
   * Validates the saved entries, and returns whether {@code scale} times them can be added without
   * overflow.
   */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    float own = 0;
    for (Tensor slice : committed) {
      own = slice == null ? own : Math.max(own, kernels.maxMagnitude(slice));
    }
    return Float.isFinite(own + Math.abs(scale) * OwnerResidual.savedMaxMagnitude(saved, parts));
  }

  void absorb(SavedResiduals saved, float scale) {
    if (parts.parts().stream().anyMatch(part -> saved.has(OwnerResidual.PREFIX + part.name()))) {
      Tensor whole = SegmentedTensor.zeros(parts.length());
      OwnerResidual.read(
          saved, parts, (values, at) -> kernels.copy(values, whole.slice(at, values.length())));
      add(whole, scale);
    }
  }

  private void add(Tensor whole, float scale) {
    for (int sliceIndex = 0; sliceIndex < committed.length; sliceIndex++) {
      Tensor slice = SegmentedTensor.zeros(slices.get(sliceIndex).length());
      kernels.gather(whole, slices.get(sliceIndex), slice);
      Tensor error = committed[sliceIndex];
      if (error != null) {
        kernels.sum(List.of(error, slice), SumCoefficients.firstPlus(scale), error);
      } else if (kernels.maxMagnitude(slice) > 0) {
        kernels.sum(List.of(slice), SumCoefficients.times(scale), slice);
        committed[sliceIndex] = slice;
      }
    }
  }

  /** A copy of the whole range in the layout's order, or null if no slice has an error. */
  private @Nullable Tensor copyWholeRange() {
    Tensor whole = null;
    for (int sliceIndex = 0; sliceIndex < committed.length; sliceIndex++) {
      Tensor slice = committed[sliceIndex];
      if (slice != null) {
        whole = whole == null ? SegmentedTensor.zeros(parts.length()) : whole;
        kernels.scatter(slice, slices.get(sliceIndex), whole);
      }
    }
    return whole;
  }
}
