package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.ExchangeMode;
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
  private final ChunkedStep chunkedStep;
  private final Tensor gradient;
  private final long step;
  private final ResultSharing resultSharing;
  private final boolean lossless;
  private final long usualBytes;
  private final double ownEffectiveWeight;
  private final RoundTimer timer;
  private double divisor;

  GradientPayload(
      ChunkedStep chunkedStep,
      Tensor gradient,
      long step,
      ResultSharing resultSharing,
      boolean lossless,
      double ownEffectiveWeight,
      RoundTimer timer) {
    this.chunkedStep = chunkedStep;
    this.gradient = gradient;
    this.step = step;
    this.resultSharing = resultSharing;
    this.lossless = lossless;
    this.ownEffectiveWeight = ownEffectiveWeight;
    this.timer = timer;
    usualBytes = chunkedStep.estimatedBytes(step, gradient.dataType());
  }

  @Override
  public ResultSharing resultSharing() {
    return resultSharing;
  }

  /** Returns whether a chunk is gathered or goes through an owner. */
  ExchangeMode routing(int chunk, GroupTopology topology) {
    return AlgorithmSelector.choose(
        chunkedStep.routing(chunk), usualBytes, topology.siteCount(), lossless);
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    return IntStream.range(0, chunkedStep.chunkCount())
        .mapToObj(
            chunk ->
                ChunkRoute.allToAll(
                    chunk, routing(chunk, topology), chunkedStep.prerequisite(chunk)))
        .toList();
  }

  @Override
  public long maxBytes(long chunk) {
    return chunkedStep.maxBytes((int) chunk, step);
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    timer.timeEncode(() -> chunkedStep.encode((int) chunk, out));
    timer.addEncoded(out.size());
  }

  private SumCoefficients coefficients(long chunk, List<Addend> addends, double total) {
    return chunkedStep.isStatistic((int) chunk)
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
            chunkedStep.merge(
                (int) chunk,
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
              chunkedStep.decodeAndSum(
                  (int) chunk,
                  Addend.frames(addends),
                  coefficients(chunk, addends, divisor),
                  gradient));
    }
  }
}
