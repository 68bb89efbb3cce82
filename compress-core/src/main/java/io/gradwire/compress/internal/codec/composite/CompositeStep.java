package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The step of a {@link CompositeCodec}: the chunks of its sub-codecs, numbered one sub-codec after
 * another.
 */
final class CompositeStep implements ChunkedStep {
  private final CompositeCodec codec;
  private final List<SubCodec> subCodecs;
  private final List<ChunkedStep> steps;
  private final ExchangeMode routing;
  private final List<ChunkLocation> locations = new ArrayList<>();
  private @Nullable Tensor output;
  private List<Tensor> outputs = List.of();

  private record ChunkLocation(int subCodec, ChunkedStep chunkedStep, int chunk) {}

  /** The routing applies to the chunks whose own codec has the routing {@code AUTO}. */
  CompositeStep(
      CompositeCodec codec, List<SubCodec> subCodecs, ExchangeMode routing, int worldSize) {
    this.codec = codec;
    this.subCodecs = subCodecs;
    // A codec that cannot merge does not prevent merging the uncompressed parts beside it.
    this.routing = routing == ExchangeMode.UNMERGED ? ExchangeMode.AUTO : routing;
    steps =
        subCodecs.stream().map(subCodec -> subCodec.codec().splitIntoChunks(worldSize)).toList();
    for (int subCodec = 0; subCodec < steps.size(); subCodec++) {
      for (int chunk = 0; chunk < steps.get(subCodec).chunkCount(); chunk++) {
        locations.add(new ChunkLocation(subCodec, steps.get(subCodec), chunk));
      }
    }
  }

  private List<Tensor> views(Tensor whole) {
    codec.checkTensor(whole);
    return subCodecs.stream().map(subCodec -> subCodec.parts().view(whole)).toList();
  }

  @Override
  public int chunkCount() {
    return locations.size();
  }

  @Override
  public boolean isStatistic(int chunk) {
    ChunkLocation location = locations.get(chunk);
    return location.chunkedStep.isStatistic(location.chunk);
  }

  @Override
  public ExchangeMode routing(int chunk) {
    ChunkLocation location = locations.get(chunk);
    ExchangeMode own = location.chunkedStep.routing(location.chunk);
    return own == ExchangeMode.AUTO ? routing : own;
  }

  @Override
  public int prerequisite(int chunk) {
    ChunkLocation location = locations.get(chunk);
    int earlier = location.chunkedStep.prerequisite(location.chunk);
    return earlier < 0 ? -1 : earlier + chunk - location.chunk;
  }

  @Override
  public long maxBytes(int chunk, long step) {
    ChunkLocation location = locations.get(chunk);
    return location.chunkedStep.maxBytes(location.chunk, step);
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return steps.stream().mapToLong(chunkedStep -> chunkedStep.estimatedBytes(step, type)).sum();
  }

  /**
   * Begins the largest sub-codec first, after checking that all others accept the gradient, so that
   * a rejection changes no state.
   */
  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    List<Tensor> inputs = views(gradient);
    List<Integer> order =
        IntStream.range(0, subCodecs.size())
            .boxed()
            .sorted(Comparator.comparingLong(subCodec -> -inputs.get(subCodec).length()))
            .toList();
    order.stream()
        .skip(1)
        .forEach(
            subCodec ->
                subCodecs.get(subCodec).codec().checkGradient(inputs.get(subCodec), params));
    order.forEach(subCodec -> steps.get(subCodec).begin(inputs.get(subCodec), params));
    return null;
  }

  @Override
  public void encode(int chunk, PagedFrame out) {
    ChunkLocation location = locations.get(chunk);
    location.chunkedStep.encode(location.chunk, out);
  }

  @Override
  public void beginAttempt(long step, int rank, DataType type) {
    steps.forEach(chunkedStep -> chunkedStep.beginAttempt(step, rank, type));
  }

  @Override
  public void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out) {
    ChunkLocation location = locations.get(chunk);
    location.chunkedStep.merge(location.chunk, addends, coefficients, mergeWeight, out);
  }

  @Override
  public void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    if (!out.equals(output)) {
      SegmentedTensor.requireWritable(out);
      outputs = views(out);
      output = out;
    }
    ChunkLocation location = locations.get(chunk);
    location.chunkedStep.decodeAndSum(
        location.chunk, addends, coefficients, outputs.get(location.subCodec));
  }

  @Override
  public void commit() {
    steps.forEach(ChunkedStep::commit);
    outputs = List.of();
    output = null;
  }
}
