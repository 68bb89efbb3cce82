package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.state.OwnerResidual;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.StridedPartition;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToIntFunction;
import java.util.stream.IntStream;

/**
 * The step of a {@link SparseCodec} for the owners exchange (DoubleSqueeze; Tang et al., 2019). The
 * sparse frame is split into one chunk per worker. An owner sums its chunk's addends, adds its
 * owner residual, and sends on the largest entries at the spec's density. So a worker sends about
 * two frames, whatever the size of the group.
 *
 * <p>Selected entries cluster in a few layers, rows and columns, so each chunk takes narrow stripes
 * of every range. A chunk has no header, only a counted {@link SparseSection} for each of its
 * ranges.
 */
final class SparseStep implements ChunkedStep {
  /** A prime, so that no column of a matrix goes to a single owner. */
  private static final int STRIPE_WIDTH = 61;

  /** When there are many ranges, each is split only so far that a slice has this many entries. */
  private static final int MIN_SLICE_ENTRIES = 32;

  private final SparseCodec codec;
  private final SparseSpec spec;
  private final Kernels kernels;
  private final List<SparseRange> ranges;
  private final List<List<Slice>> chunks = new ArrayList<>();
  private final List<List<Slice>> slicesByRange = new ArrayList<>();
  private final SparseVector largest = new SparseVector();
  private Tensor scratch;
  private boolean begun;
  private boolean distributed;
  private long attemptStep;
  private DataType resultType = DataType.FLOAT32;

  /** The stripes of one range that belong to one chunk. */
  private static final class Slice {
    final SparseRange range;
    final StridedPartition partition;

    /** Encodes this rank's addend, with the same rounded values as the whole frame. */
    final SparseSection ownSection;

    final SparseSection mergedSection;

    /**
     * The maximum number of entries in any step, so that decoding does not need the step number.
     */
    final int limit;

    final SparseVector own = new SparseVector();
    final List<SparseVector> decoded = new ArrayList<>();

    Slice(SparseRange range, StridedPartition partition, double firstDensity) {
      this.range = range;
      this.partition = partition;
      ownSection = range.section.forSlice(partition.length());
      mergedSection = new SparseSection(partition.length(), range.bits());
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
  }

  SparseStep(
      SparseCodec codec,
      SparseSpec spec,
      Kernels kernels,
      List<SparseRange> ranges,
      int worldSize) {
    this.codec = codec;
    this.spec = spec;
    this.kernels = kernels;
    this.ranges = ranges;
    scratch = kernels.allocate(0);
    int next = 0;
    for (SparseRange range : ranges) {
      List<Slice> slices = sliceRange(range, worldSize);
      slicesByRange.add(slices);
      for (Slice slice : slices) {
        int chunk = range.kind == Layout.Kind.STATISTIC ? chunks.size() : next++ % worldSize;
        if (chunk == chunks.size()) {
          chunks.add(new ArrayList<>());
        }
        chunks.get(chunk).add(slice);
      }
    }
  }

  private List<Slice> sliceRange(SparseRange range, int worldSize) {
    long length = range.parts.length();
    int minEntries = range.isCompressed() && !spec.perPart() ? 1 : MIN_SLICE_ENTRIES;
    int sliceCount =
        (int) Math.max(1, Math.min(worldSize, range.entryCount(spec.density()) / minEntries));
    // A short range gets narrower stripes, so that every slice has several.
    int width =
        sliceCount == 1
            ? TensorTile.SIZE
            : (int) Math.max(1, Math.min(STRIPE_WIDTH, length / (8L * sliceCount)));
    range.residuals.owner().useStripedSlices(length, width, sliceCount);
    return IntStream.range(0, sliceCount)
        .mapToObj(sliceIndex -> new StridedPartition(length, width, sliceCount, sliceIndex))
        .map(partition -> new Slice(range, partition, spec.densityAt(0)))
        .toList();
  }

  @Override
  public int chunkCount() {
    return chunks.size();
  }

  @Override
  public boolean isStatistic(int chunk) {
    return chunks.get(chunk).get(0).range.kind == Layout.Kind.STATISTIC;
  }

  @Override
  public ExchangeMode routing(int chunk) {
    return spec.routing();
  }

  @Override
  public long maxBytes(int chunk, long step) {
    double density = spec.densityAt(step);
    return boundBytes(chunk, slice -> slice.maxEntries(density));
  }

  /** The maximum size of a chunk whose slices have these numbers of entries. */
  private long boundBytes(int chunk, ToIntFunction<Slice> entries) {
    long bits = 0;
    for (Slice slice : chunks.get(chunk)) {
      bits += slice.ownSection.maxCountedBits(entries.applyAsInt(slice), slice.limit);
    }
    return (bits + 7) / 8;
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return codec.maxFrameBytes(step);
  }

  @Override
  public boolean hasWholeFrame() {
    return true;
  }

  @Override
  public Frame begin(Tensor gradient, StepParams params) {
    Frame frame = codec.compress(gradient, params.step(), params.scale(), params.members());
    begun = true;
    distributed = false;
    return frame;
  }

  @Override
  public void encode(int chunk, PagedFrame out) {
    if (!begun) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    if (!distributed) {
      slicesByRange.forEach(SparseStep::distributeEntries);
      distributed = true;
    }
    out.resizeKeepingCapacity(boundBytes(chunk, slice -> slice.own.size()));
    BitWriter writer = new BitWriter(out, 0);
    chunks
        .get(chunk)
        .forEach(slice -> slice.ownSection.writeCounted(slice.own, slice.limit, writer));
    writer.finish();
  }

  /** Distributes the selected entries of one range to its slices. */
  private static void distributeEntries(List<Slice> slices) {
    SparseVector entries = slices.get(0).range.selected;
    StridedPartition partition = slices.get(0).partition;
    int[] counts = new int[slices.size()];
    for (int i = 0; i < entries.size(); i++) {
      counts[partition.sliceOf(entries.index(i))]++;
    }
    for (int sliceIndex = 0; sliceIndex < counts.length; sliceIndex++) {
      slices.get(sliceIndex).own.resetForAbout(counts[sliceIndex], slices.get(sliceIndex).limit);
    }
    for (int i = 0; i < entries.size(); i++) {
      long index = entries.index(i);
      slices.get(partition.sliceOf(index)).own.add(partition.indexInSlice(index), entries.value(i));
    }
  }

  @Override
  public void beginAttempt(long step, int rank, DataType type) {
    attemptStep = step;
    resultType = type;
    ranges.forEach(range -> range.residuals.owner().beginAttempt());
  }

  @Override
  public void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out) {
    if (!(mergeWeight > 0 && Float.isFinite(mergeWeight))) {
      throw new IllegalArgumentException(
          "the weight of a merge is " + mergeWeight + "; pass a finite number above 0");
    }
    decode(chunk, addends);
    double density = spec.densityAt(attemptStep);
    out.resizeKeepingCapacity(boundBytes(chunk, slice -> slice.mergedEntries(density)));
    BitWriter writer = new BitWriter(out, 0);
    for (Slice slice : chunks.get(chunk)) {
      int k = slice.mergedEntries(density);
      if (slice.range.isLossy()) {
        // Sum in the owner residual's units, which avoids rounding by the mean's division.
        Tensor sum = sum(slice, addends.size(), coefficients.scaledBy(mergeWeight));
        writeTopK(slice, addToOwnerResidual(slice, sum), k, mergeWeight, writer);
      } else {
        Tensor sum = sum(slice, addends.size(), coefficients);
        kernels.saturate(sum, Float.MAX_VALUE);
        kernels.select(sum, k, 0, largest);
        slice.mergedSection.writeCounted(largest, slice.limit, writer);
      }
    }
    writer.finish();
  }

  /** Adds a sum to the slice's owner residual, and returns that for the caller to update. */
  private Tensor addToOwnerResidual(Slice slice, Tensor sum) {
    OwnerResidual owner = slice.range.residuals.owner();
    Tensor error = owner.error(slice.partition.sliceIndex());
    Tensor total = owner.beginMerge(slice.partition.sliceIndex());
    if (error == null) {
      kernels.copy(sum, total);
    } else {
      kernels.sum(List.of(error, sum), SumCoefficients.firstPlus(1), total);
    }
    kernels.saturate(total, Float.MAX_VALUE);
    return total;
  }

  /**
   * Writes the k largest entries of {@code total / mergeWeight}, and subtracts what was sent from
   * the total.
   */
  private void writeTopK(Slice slice, Tensor total, int k, float mergeWeight, BitWriter out) {
    kernels.select(total, k, 0, largest);
    for (int i = 0; i < largest.size(); i++) {
      largest.setValue(i, largest.value(i) / mergeWeight);
    }
    SparseRange.clamp(largest, resultType);
    slice.mergedSection.round(largest);
    slice.mergedSection.writeCounted(largest, slice.limit, out);
    for (int i = 0; i < largest.size(); i++) {
      largest.setValue(i, largest.value(i) * mergeWeight);
    }
    SparseRange.clamp(largest, DataType.FLOAT32);
    kernels.subtractAndMask(largest, total, null);
  }

  @Override
  public void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    codec.checkTensor(out);
    SegmentedTensor.requireWritable(out);
    kernels.useDeviceOf(out);
    decode(chunk, addends);
    for (Slice slice : chunks.get(chunk)) {
      kernels.scatter(
          sum(slice, addends.size(), coefficients), slice.partition, slice.range.parts.view(out));
    }
  }

  private void decode(int chunk, List<? extends Frame> addends) {
    CorruptAddendException.checkEach(
        addends,
        (frame, addend) -> {
          BitReader in = new BitReader(frame, 0);
          for (Slice slice : chunks.get(chunk)) {
            if (slice.decoded.size() == addend) {
              slice.decoded.add(new SparseVector());
            }
            slice.mergedSection.readCounted(in, slice.limit, slice.decoded.get(addend));
          }
          in.finish();
        });
  }

  /** Sums the addends that were last decoded. The result is valid until the next call. */
  private Tensor sum(Slice slice, int addendCount, SumCoefficients coefficients) {
    scratch = kernels.ensureLength(slice.partition.length(), STRIPE_WIDTH, scratch);
    Tensor sum = scratch.slice(0, slice.partition.length());
    kernels.sumSparse(slice.decoded.subList(0, addendCount), coefficients, sum);
    return sum;
  }

  @Override
  public void commit() {
    ranges.forEach(range -> range.residuals.commit());
    begun = false;
  }
}
