package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.exchange.AlgorithmSelector;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.ExchangePayload;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundContribution;
import java.util.List;
import java.util.stream.IntStream;

/**
 * One gradient of a reducer as the payload of a {@code RoutedChunkExchange}. Each merged sum is the
 * weighted mean of its addends.
 */
final class GradientPayload implements ExchangePayload {
  private final StatefulCodec codec;
  private final long step;
  private final ResultSharing resultSharing;
  private final boolean lossless;
  private final long usualBytes;
  private final double ownEffectiveWeight;
  private final RoundTimer timer;
  private double divisor;

  GradientPayload(
      StatefulCodec codec,
      Tensor gradient,
      long step,
      ResultSharing resultSharing,
      boolean lossless,
      double ownEffectiveWeight,
      RoundTimer timer) {
    this.codec = codec;
    this.step = step;
    this.resultSharing = resultSharing;
    this.lossless = lossless;
    this.ownEffectiveWeight = ownEffectiveWeight;
    this.timer = timer;
    usualBytes = codec.estimatedBytes(step, gradient.dataType());
  }

  @Override
  public ResultSharing resultSharing() {
    return resultSharing;
  }

  private CodecChunk chunk(long number) {
    return codec.chunks().get((int) number);
  }

  /** Returns whether a chunk is gathered or goes through an owner. */
  ExchangeMode routing(int chunk, GroupTopology topology) {
    return AlgorithmSelector.choose(
        codec.routing(chunk), usualBytes, topology.siteCount(), lossless);
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    return IntStream.range(0, codec.chunks().size())
        .mapToObj(
            chunk ->
                ChunkRoute.allToAll(
                    chunk, routing(chunk, topology), chunk(chunk).needsPrevious() ? chunk - 1 : -1))
        .toList();
  }

  @Override
  public long maxBytes(long chunk) {
    return chunk(chunk).maxBytes(step);
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    timer.timeEncode(() -> chunk(chunk).encode(out));
    timer.addEncoded(out.size());
  }

  private SumCoefficients coefficients(long chunk, List<Addend> addends, double total) {
    return chunk(chunk).isStatistic()
        ? SumCoefficients.mean(
            addends.stream().mapToDouble(Addend::contributors).toArray(),
            Addend.contributorCount(addends))
        : Addend.meanCoefficients(addends, total);
  }

  @Override
  public void merge(long chunk, List<Addend> addends, PagedFrame out) {
    double total = Addend.totalWeight(addends);
    // If this rank has had no weight yet, assume that it will have about the same as the others.
    float relativeWeight =
        ownEffectiveWeight > 0
            ? (float) Math.max(1e-6, Math.min(1e6, total / ownEffectiveWeight))
            : Addend.contributorCount(addends);
    timer.timeDecode(
        () ->
            chunk(chunk)
                .merge(
                    Addend.frames(addends),
                    coefficients(chunk, addends, total),
                    relativeWeight,
                    out));
  }

  @Override
  public void onAllOpened(List<RoundContribution> contributions) {
    divisor = RoundContribution.divisor(contributions);
  }

  /** The reducer itself clears the gradient after a round without contributors. */
  @Override
  public void deliver(long chunk, List<Addend> addends) {
    if (!addends.isEmpty()) {
      timer.timeDecode(
          () ->
              chunk(chunk)
                  .decodeAndSum(Addend.frames(addends), coefficients(chunk, addends, divisor)));
    }
  }
}
