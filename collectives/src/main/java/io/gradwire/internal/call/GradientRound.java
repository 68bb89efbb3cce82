package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Frame;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.exchange.AlgorithmSelector;
import io.gradwire.internal.exchange.AllGatherExchange;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.ExchangePayload;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundBufferPool;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundExchange;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.exchange.RoutedChunkExchange;
import io.gradwire.internal.exchange.SerializedRoundResult;
import java.util.List;
import java.util.Locale;
import java.util.SortedMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One round of a reducer: it encodes this worker's gradient, chooses the exchange, and decodes the
 * weighted mean. Statistics get the plain mean.
 *
 * <ul>
 *   <li>If the codec makes one frame per step, the frames are gathered, unless owners are cheaper
 *       or there are sites.
 *   <li>If, without sites, that would send more than a dense all-reduce, each rank decodes its own
 *       frame and the results go through a {@link DenseExchange}. So does the spec {@code none}.
 *   <li>Everything else goes through a {@link RoutedChunkExchange} in chunks.
 * </ul>
 */
class GradientRound extends CollectiveOp implements ExchangePayload, DenseExchange.Combiner {
  final double weight;
  RoundContributionMetadata contribution = RoundContributionMetadata.STALE;

  private final String reducerName;
  private final ReducerState state;
  private final Tensor gradient;
  private final int clippingRanks;
  private @Nullable Frame frame;
  private @Nullable RoutedChunkExchange routedExchange;
  private @Nullable SumCoefficients denseCoefficients;
  private double divisor;
  private final boolean markedNotFinite;

  /** {@code clippingRanks} is how many ranks share the clipping limit. */
  GradientRound(
      CallSignature baseSignature,
      String reducerName,
      ReducerState state,
      Tensor gradient,
      double weight,
      int clippingRanks) {
    super(baseSignature);
    this.reducerName = reducerName;
    this.state = state;
    this.gradient = gradient;
    this.weight = weight;
    this.clippingRanks = clippingRanks;
    markedNotFinite = state.takeNotFiniteMark();
  }

  @Override
  public RoundInput prepare(boolean stale) {
    contribution = RoundContributionMetadata.STALE;
    frame = null;
    routedExchange = null;
    if (!stale) {
      // Invariant: a gradient is compressed once.
      timer.timeEncode(() -> contribution = compress());
    }
    return new RoundInput(
        signature(),
        baseSignature(),
        reducerName,
        announcedContribution(),
        state.maxResultBytes(),
        this::createExchange);
  }

  /** Returns the contribution for this member's OPEN message. */
  RoundContributionMetadata announcedContribution() {
    return contribution;
  }

  private RoundContributionMetadata compress() {
    double effectiveWeight = state.effectiveWeight(weight, gradient);
    if (weight == 0) {
      return new RoundContributionMetadata(
          RoundContributionMetadata.Status.NO_WEIGHT, 0, effectiveWeight, 0);
    }
    if (markedNotFinite) {
      return RoundContributionMetadata.NOT_FINITE;
    }
    float scale = (float) (weight / effectiveWeight);
    try {
      frame =
          state.codec.begin(
              gradient,
              new StatefulCodec.StepParams(state.steps(), scale, clippingRanks, state.rank));
    } catch (NonFiniteException e) {
      return RoundContributionMetadata.NOT_FINITE;
    }
    return new RoundContributionMetadata(
        RoundContributionMetadata.Status.CONTRIBUTES,
        weight,
        effectiveWeight,
        frame == null ? 0 : frame.size());
  }

  /** Chooses the exchange from bounds that every rank knows, so that all choose the same. */
  private RoundExchange createExchange(
      GroupTopology topology, long unusedRound, RoundBufferPool pool) {
    state.codec.beginAttempt(state.steps(), state.rank, gradient);
    int members = topology.memberCount();
    boolean streams = state.uncompressed && !topology.hasSites();
    if (state.codec.hasWholeFrame() && !topology.hasSites()) {
      long maxBytes = state.codec.maxFrameBytes(state.steps());
      ExchangePattern routing =
          state.codec.chunks().isEmpty()
              ? ExchangePattern.GATHER
              : routing(0, estimatedBytes(), topology);
      streams =
          AlgorithmSelector.bytesSent(routing, maxBytes, members)
              > DenseExchange.bytesSent(denseBytes(), members);
      if (!streams && routing != ExchangePattern.OWNERS) {
        return new AllGatherExchange(topology.self(), members, pool, frame, maxBytes);
      }
    }
    if (!streams) {
      routedExchange = new RoutedChunkExchange(topology, pool, this);
      return routedExchange;
    }
    Frame ownFrame = frame;
    if (ownFrame != null) {
      timer.timeDecode(() -> state.codec.decompress(ownFrame, gradient));
    }
    return new DenseExchange(topology.self(), members, pool, denseTensor(), state.kernels, this);
  }

  private long estimatedBytes() {
    return state.codec.estimatedBytes(state.steps(), gradient.dataType());
  }

  /** Returns whether a chunk is gathered or goes through an owner. */
  private ExchangePattern routing(int chunk, long estimatedBytes, GroupTopology topology) {
    return AlgorithmSelector.choose(
        state.codec.routing(chunk), estimatedBytes, topology.siteCount(), !state.hasResiduals());
  }

  /** Returns what a {@link DenseExchange} moves: the gradients, and then the statistics. */
  private Tensor denseTensor() {
    return Tensor.concat(List.of(state.gradients.view(gradient), state.statistics.view(gradient)));
  }

  private long denseBytes() {
    return (state.gradients.length() + state.statistics.length()) * gradient.dataType().bytes();
  }

  @Override
  public void beginCombining(List<RoundContributionMetadata> contributions) {
    denseCoefficients = RoundContributionMetadata.coefficients(contributions);
  }

  @Override
  public void combine(long offset, List<Tensor> addends, Tensor out) {
    SumCoefficients weighted = requireNonNull(denseCoefficients);
    long boundary = Math.max(0, Math.min(out.length(), state.gradients.length() - offset));
    timer.timeDecode(
        () -> {
          if (boundary == out.length()) {
            state.kernels.sum(addends, weighted, out);
          } else {
            sumRange(addends, weighted, out, 0, boundary);
            sumRange(addends, SumCoefficients.mean(addends.size()), out, boundary, out.length());
          }
        });
  }

  private void sumRange(
      List<Tensor> addends, SumCoefficients coefficients, Tensor out, long from, long to) {
    state.kernels.sum(
        addends.stream().map(addend -> addend.slice(from, to - from)).toList(),
        coefficients,
        out.slice(from, to - from));
  }

  /** An uncompressed gradient has no frame, so it must stay intact for a retry that streams it. */
  @Override
  public ResultSharing resultSharing() {
    return state.uncompressed ? ResultSharing.SHARED_DEFERRED : ResultSharing.SHARED;
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    long bytes = estimatedBytes();
    return IntStream.range(0, state.codec.chunks().size())
        .mapToObj(
            chunk ->
                ChunkRoute.allToAll(
                    chunk,
                    routing(chunk, bytes, topology),
                    chunk(chunk).needsPrevious() ? chunk - 1 : -1))
        .toList();
  }

  private CodecChunk chunk(long number) {
    return state.codec.chunks().get((int) number);
  }

  @Override
  public long maxBytes(long chunk) {
    return chunk(chunk).maxBytes(state.steps());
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
    double ownEffectiveWeight = contribution.effectiveWeight();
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
  public void onAllOpened(List<RoundContributionMetadata> contributions) {
    divisor = RoundContributionMetadata.divisor(contributions);
  }

  /** {@link #decode} clears the gradient after a round without contributors. */
  @Override
  public void deliver(long chunk, List<Addend> addends) {
    if (!addends.isEmpty()) {
      timer.timeDecode(
          () ->
              chunk(chunk)
                  .decodeAndSum(Addend.frames(addends), coefficients(chunk, addends, divisor)));
    }
  }

  /** Decodes the result, and commits the codec's state. */
  @Override
  void complete(RoundResult result) {
    decode(result);
    state.codec.commit();
    if (contribution.contributes()) {
      timer.setContribution(gradient, frameBytes());
    }
  }

  /** Decodes the result of a round that this worker did not take part in. */
  Round replay(RoundResult result) {
    state.codec.beginAttempt(state.steps(), state.rank, gradient);
    decode(result);
    return timer.finish(result, result.joinedRanks(), 0);
  }

  private void decode(RoundResult result) {
    if (!result.hasContributors()) {
      state.codec.clearResult(gradient);
      return;
    }
    if (result.format() == RoundResult.Format.FRAMES) {
      timer.timeDecode(() -> sumFrames(result));
      return;
    }
    if (result.format() == RoundResult.Format.DENSE) {
      timer.timeDecode(() -> result.copyTo(denseTensor(), state.kernels));
    } else if (routedExchange == null) {
      SerializedRoundResult.deliver(result, this);
    } else {
      routedExchange.complete(result);
    }
    state.kernels.clear(state.frozen.view(gradient));
  }

  private void sumFrames(RoundResult result) {
    SortedMap<Integer, Frame> addends = result.frames();
    try {
      state.codec.decodeAndSum(
          List.copyOf(addends.values()),
          RoundContributionMetadata.coefficients(result.contributions()),
          gradient);
    } catch (CorruptAddendException e) {
      throw RoundRunner.badFrameError(
          String.format(
              Locale.ROOT,
              "%s round %d: rank %d",
              baseSignature().title(),
              result.number(),
              List.copyOf(addends.keySet()).get(e.addendIndex())),
          e);
    }
  }

  /** See {@link Round#frameBytes}. */
  private long frameBytes() {
    if (frame != null) {
      return contribution.frameBytes();
    }
    return state.uncompressed ? denseBytes() : timer.encodedBytes();
  }
}
