package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import java.util.function.ToIntFunction;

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

  /** The maximum size of a chunk whose slices have these numbers of entries. */
  static long maxBytes(List<TopKOwnerSlice> chunk, ToIntFunction<TopKOwnerSlice> entries) {
    long bits = 0;
    for (TopKOwnerSlice slice : chunk) {
      bits += slice.section.maxCountedBits(entries.applyAsInt(slice), slice.limit);
    }
    return (bits + 7) / 8;
  }

  /** Encodes this rank's addend. A chunk has no header, only a counted section for each slice. */
  static void encodeOwn(List<TopKOwnerSlice> chunk, PagedFrame out) {
    out.resizeKeepingCapacity(maxBytes(chunk, slice -> slice.own.size()));
    BitWriter writer = new BitWriter(out, 0);
    chunk.forEach(slice -> slice.ownSection.writeCounted(slice.own, slice.limit, writer));
    writer.finish();
  }

  /** Decodes a chunk's addends into the buffers of the slices' {@link #section}s. */
  static void decode(List<TopKOwnerSlice> chunk, List<? extends Frame> addends) {
    CorruptAddendException.checkEach(
        addends,
        (source, addend) -> {
          BitReader in = new BitReader(source, 0);
          for (TopKOwnerSlice slice : chunk) {
            slice.section.readCounted(in, slice.limit, slice.section.bufferFor(addend));
          }
          in.finish();
        });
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
