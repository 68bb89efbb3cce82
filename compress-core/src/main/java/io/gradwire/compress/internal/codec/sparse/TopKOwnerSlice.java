package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;

/**
 * The elements of a {@link TopKRange} that one owner merges. Selected entries cluster in a few
 * layers, rows and columns, so a slice takes narrow stripes from all over its range.
 */
final class TopKOwnerSlice {
  final TopKRange range;
  final StridedPartition partition;

  /** The maximum number of entries in any step, so that decoding does not need the step number. */
  final int limit;

  /** This rank's entries in the step. */
  final SparseVector own = new SparseVector();

  /** Encodes merged sums, and decodes every addend. */
  final SparseSectionCodec section;

  /** Encodes this rank's addend, with the same rounded values as the whole frame. */
  private final SparseSectionCodec ownSection;

  private final Kernels kernels;

  TopKOwnerSlice(
      TopKRange range, Kernels kernels, StridedPartition partition, double firstDensity) {
    this.range = range;
    this.kernels = kernels;
    this.partition = partition;
    ownSection = range.section.forSlice(partition.length());
    section = new SparseSectionCodec(partition.length(), range.bits());
    limit = maxEntries(firstDensity);
  }

  /** In the worst case, all of the range's selected entries fall in this slice. */
  int maxEntries(double density) {
    return (int) Math.min(partition.length(), range.entryCount(density));
  }

  /** The number of entries that an owner sends on. */
  int mergedEntries(double density) {
    return (int) range.entryCount(density, partition.length());
  }

  long maxBits(int entries) {
    return section.maxCountedBits(entries, limit);
  }

  void writeOwn(BitWriter out) {
    ownSection.writeCounted(own, limit, out);
  }

  /** Adds a sum to the owner residual, and returns that for the caller to update. */
  Tensor addToOwnerResidual(Tensor sum) {
    Tensor error = range.residuals.owner().error(partition.sliceIndex());
    Tensor total = range.residuals.owner().beginMerge(partition.sliceIndex());
    if (error == null) {
      kernels.copy(sum, total);
    } else {
      kernels.sum(List.of(error, sum), SumCoefficients.firstPlus(1), total);
    }
    kernels.saturate(total, Float.MAX_VALUE);
    return total;
  }

  /** Returns the owner residual for the caller to update. */
  Tensor copyOfOwnerResidual() {
    Tensor error = range.residuals.owner().error(partition.sliceIndex());
    Tensor total = range.residuals.owner().beginMerge(partition.sliceIndex());
    if (error == null) {
      kernels.clear(total);
    } else {
      kernels.copy(error, total);
    }
    return total;
  }

  /** Writes {@code entries / mergeWeight}, and leaves what was sent in the entries' own units. */
  void writeLossySum(SparseVector entries, float mergeWeight, DataType resultType, BitWriter out) {
    for (int i = 0; i < entries.size(); i++) {
      entries.setValue(i, entries.value(i) / mergeWeight);
    }
    TopKRange.clamp(entries, resultType);
    section.round(entries);
    section.writeCounted(entries, limit, out);
    for (int i = 0; i < entries.size(); i++) {
      entries.setValue(i, entries.value(i) * mergeWeight);
    }
    TopKRange.clamp(entries, DataType.FLOAT32);
  }
}
