package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.ExchangePayload;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundBufferPool;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundExchange;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoutedChunkExchange;
import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The base class of the collectives that keep no state between rounds. Each is its own payload for
 * a {@link RoutedChunkExchange}.
 */
public abstract sealed class StatelessCollective extends CollectiveOp implements ExchangePayload
    permits AllReduce, AllGather, AllToAll, ReduceScatter {
  final CallContext context;
  final CollectiveChunkCodec chunkReducer;
  private @Nullable RoutedChunkExchange lastAttempt;
  private long round;

  StatelessCollective(CallContext context, CallSignature baseSignature) {
    super(baseSignature);
    this.context = context;
    chunkReducer = context.chunkReducer();
  }

  /** Returns this worker's contribution, which is used unless its tensor is stale. */
  RoundContributionMetadata contribution() {
    return RoundContributionMetadata.unweighted(0);
  }

  /** See {@link RoundInput#maxResultBytes}. */
  long maxResultBytes() {
    return 0;
  }

  @Override
  public RoundInput prepare(boolean stale) {
    return new RoundInput(
        signature(),
        baseSignature(),
        null,
        stale ? RoundContributionMetadata.STALE : contribution(),
        maxResultBytes(),
        this::createExchange);
  }

  RoundExchange createExchange(GroupTopology topology, long roundNumber, RoundBufferPool pool) {
    round = roundNumber;
    lastAttempt = new RoutedChunkExchange(topology, pool, this);
    return lastAttempt;
  }

  /** Seeds this call's stochastic rounding. */
  long seed() {
    return round;
  }

  /** Returns a seed for stochastic rounding that differs between any two encodings in a job. */
  final long roundingSeed(long chunk, boolean merged) {
    return SplitMixRandom.at(
        SplitMixRandom.at(seed(), context.rank()), 2 * chunk + (merged ? 1 : 0));
  }

  final void encode(long chunk, Tensor input, @Nullable Tensor residual, PagedFrame out) {
    timer.timeEncode(
        () -> chunkReducer.codec.encode(input, 1, residual, roundingSeed(chunk, false), out));
    timer.addEncoded(input, out.size());
  }

  @Override
  void complete(RoundResult result) {
    requireNonNull(lastAttempt).complete(result);
  }

  /** Zeroes the outputs of the ranks that are not in the round's view. */
  final void clearAbsent(RoundResult result, List<Tensor> outputs) {
    for (int rank = 0; rank < outputs.size(); rank++) {
      if (Collections.binarySearch(result.ranks(), rank) < 0) {
        chunkReducer.kernels.clear(outputs.get(rank));
      }
    }
  }
}
