package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.codec.state.OwnerResidual;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The step of an {@link ElementwiseCodec}. Its chunks cover the compressed parts, then the dense
 * parts, then the statistics, and each chunk is one encoded range.
 */
final class ElementwiseStep implements ChunkedStep {
  /** Parts that use the same codec, viewed end to end, and their division into chunks. */
  record Range(PartView parts, StatelessCodec codec, ChunkLayout chunkLayout) {
    static Range of(PartView parts, StatelessCodec codec, int worldSize) {
      long bytes = codec.maxBytes(parts.length(), DataType.FLOAT32);
      return new Range(
          parts, codec, ChunkLayout.of(parts.length(), codec.blockLength(), bytes, worldSize));
    }
  }

  private static final int COMPRESSED = 0;
  private static final int STATISTICS = 2;

  private final ElementwiseCodec compressor;
  private final Kernels kernels;
  private final ExchangeMode routing;
  private final @Nullable RangeResiduals residuals;
  private final List<Range> ranges;

  /** The first chunk of each range, followed by the total number of chunks. */
  private final int[] firstChunks = new int[4];

  /** How many times this attempt has merged each chunk. */
  private final int[] mergeCounts;

  private List<Tensor> inputs = List.of();
  private StepParams params = new StepParams(0, 1, 1, 0);
  private @Nullable Tensor output;
  private List<Tensor> outputs = List.of();
  private long attemptStep;
  private int attemptRank;
  private Tensor sum;

  /**
   * Creates the step of a codec.
   *
   * @param residuals those of the compressed parts, or null if feedback is off
   * @param ranges the compressed parts, the dense parts and the statistics
   */
  ElementwiseStep(
      ElementwiseCodec compressor,
      Kernels kernels,
      ExchangeMode routing,
      @Nullable RangeResiduals residuals,
      List<Range> ranges) {
    this.compressor = compressor;
    this.kernels = kernels;
    this.routing = routing;
    this.residuals = residuals;
    this.ranges = ranges;
    for (int range = 0; range < ranges.size(); range++) {
      firstChunks[range + 1] = firstChunks[range] + ranges.get(range).chunkLayout.count();
    }
    mergeCounts = new int[chunkCount()];
    sum = kernels.allocate(0);
  }

  @Override
  public int chunkCount() {
    return firstChunks[ranges.size()];
  }

  private int rangeOf(int chunk) {
    Objects.checkIndex(chunk, chunkCount());
    int range = 0;
    while (chunk >= firstChunks[range + 1]) {
      range++;
    }
    return range;
  }

  private StatelessCodec codec(int chunk) {
    return ranges.get(rangeOf(chunk)).codec;
  }

  private long length(int chunk) {
    int range = rangeOf(chunk);
    return ranges.get(range).chunkLayout.length(chunk - firstChunks[range]);
  }

  private List<Tensor> views(Tensor whole) {
    return ranges.stream().map(range -> range.parts.view(whole)).toList();
  }

  private Tensor slice(List<Tensor> views, int chunk) {
    int range = rangeOf(chunk);
    return ranges.get(range).chunkLayout.slice(views.get(range), chunk - firstChunks[range]);
  }

  @Override
  public boolean isStatistic(int chunk) {
    return rangeOf(chunk) == STATISTICS;
  }

  @Override
  public ExchangeMode routing(int chunk) {
    return routing;
  }

  @Override
  public long maxBytes(int chunk, long step) {
    return codec(chunk).maxBytes(length(chunk), DataType.FLOAT32);
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return ranges.stream()
        .filter(range -> range.parts.length() > 0)
        .mapToLong(range -> range.codec.maxBytes(range.parts.length(), type))
        .sum();
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams stepParams) {
    compressor.checkGradient(gradient, stepParams);
    inputs = views(gradient);
    params = stepParams;
    return null;
  }

  @Override
  public void encode(int chunk, PagedFrame out) {
    if (inputs.isEmpty()) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    Tensor residual =
        residuals != null && rangeOf(chunk) == COMPRESSED
            ? ranges.get(COMPRESSED).chunkLayout.slice(residuals.own().residual(), chunk)
            : null;
    float scale = isStatistic(chunk) ? 1 : params.scale();
    codec(chunk)
        .encode(
            slice(inputs, chunk),
            scale,
            residual,
            counter(params.step(), params.rank(), chunk, 0),
            out);
  }

  /** A seed for stochastic rounding that differs between any two encodings in a job. */
  private static long counter(long step, int rank, int chunk, int merge) {
    return SplitMix.at(SplitMix.at(SplitMix.at(step, rank), chunk), merge);
  }

  @Override
  public void beginAttempt(long step, int rank, DataType type) {
    attemptStep = step;
    attemptRank = rank;
    Arrays.fill(mergeCounts, 0);
    if (residuals != null) {
      residuals.owner().beginAttempt();
    }
  }

  @Override
  public void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out) {
    StatelessCodec codec = codec(chunk);
    long length = length(chunk);
    sum = kernels.ensureLength(length, codec.blockLength(), sum);
    Tensor merged = sum.slice(0, length);
    codec.sum(codec.validateAll(addends, length, true), coefficients, merged);
    Tensor dropped =
        residuals != null && rangeOf(chunk) == COMPRESSED
            ? beginMerge(residuals.owner(), chunk, mergeWeight, kernels.maxMagnitude(merged))
            : null;
    mergeCounts[chunk]++;
    codec.encode(
        merged, 1, dropped, counter(attemptStep, attemptRank, chunk, mergeCounts[chunk]), out);
    if (dropped != null) {
      kernels.sum(List.of(dropped), SumCoefficients.times(mergeWeight), dropped);
    }
  }

  /**
   * Returns the chunk's owner residual divided by {@code mergeWeight}, for the encoding to update.
   * Returns null if error feedback could overflow, and the merge then goes without it.
   *
   * @param magnitude the largest magnitude in the merged sum
   */
  private @Nullable Tensor beginMerge(
      OwnerResidual owner, int chunk, float mergeWeight, float magnitude) {
    Tensor error = owner.error(chunk);
    float peak = error == null ? 0 : kernels.maxMagnitude(error);
    if (!(mergeWeight > 0 && Float.isFinite((peak / mergeWeight + magnitude) * mergeWeight))) {
      return null;
    }
    Tensor dropped = owner.beginMerge(chunk);
    if (error == null) {
      kernels.clear(dropped);
    } else {
      kernels.sum(List.of(error), SumCoefficients.sum(1, mergeWeight), dropped);
    }
    return dropped;
  }

  @Override
  public void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    // Building the views takes time for each part, so they are cached for the step.
    if (!out.equals(output)) {
      compressor.checkTensor(out);
      outputs = views(out);
      output = out;
    }
    StatelessCodec codec = codec(chunk);
    codec.sum(codec.validateAll(addends, length(chunk), true), coefficients, slice(outputs, chunk));
  }

  @Override
  public void commit() {
    if (residuals != null) {
      residuals.commit();
    }
    inputs = List.of();
    outputs = List.of();
    output = null;
  }
}
