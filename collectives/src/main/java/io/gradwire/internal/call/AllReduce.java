package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkLayout;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.AlgorithmSelector;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundBufferPool;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundExchange;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SerializedRoundResult;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The all-reduce collective, in place. Without compression or sites the tensor streams through a
 * {@link DenseExchange}, which saves a copy at each end.
 */
public sealed class AllReduce extends StatelessCollective implements DenseExchange.Combiner
    permits Broadcast {

  final Tensor tensor;
  private final ChunkLayout chunkLayout;
  private final ReduceOp op;
  private SumCoefficients coefficients = SumCoefficients.sum(1, 1);

  AllReduce(CallContext context, CallSignature call, Tensor tensor, ReduceOp op) {
    super(context, call.with(tensor));
    SegmentedTensor.requireWritable(tensor);

    this.tensor = tensor;
    this.op = op;
    chunkLayout = chunkReducer.split(tensor, context.worldSize());
  }

  public static AllReduce of(CallContext context, Tensor tensor, ReduceOp op) {
    return new AllReduce(context, context.signature("allReduce", op), tensor, op);
  }

  @Override
  long maxResultBytes() {
    return SerializedRoundResult.maxBytes(
        chunkLayout.count(),
        chunkLayout.count()
            * chunkReducer.maxBytes(
                chunkLayout.length() / Math.max(1, chunkLayout.count())
                    + chunkLayout.blockLength()),
        context.worldSize());
  }

  @Override
  RoundExchange createExchange(GroupTopology topology, long round, RoundBufferPool pool) {
    if (!chunkReducer.isUncompressed() || topology.hasSites()) {
      return super.createExchange(topology, round, pool);
    }
    if (contribution().contributes()) {
      timer.setContribution(tensor, RoundTimer.bytesOf(tensor));
    }
    return new DenseExchange(
        topology.self(), topology.memberCount(), pool, tensor, chunkReducer.kernels, this);
  }

  @Override
  public void beginCombining(List<RoundContributionMetadata> contributions) {
    int count = (int) contributions.stream().filter(RoundContributionMetadata::contributes).count();
    coefficients = SumCoefficients.sum(count, op == ReduceOp.MEAN ? count : 1);
  }

  @Override
  public void combine(long offset, List<Tensor> addends, Tensor out) {
    timer.timeDecode(
        () -> {
          if (op == ReduceOp.MIN || op == ReduceOp.MAX) {
            chunkReducer.kernels.maxOrMin(addends, op == ReduceOp.MAX, out);
          } else {
            chunkReducer.kernels.sum(addends, coefficients, out);
          }
        });
  }

  /** The tensor must stay intact if a retry could stream it. */
  @Override
  public ResultSharing resultSharing() {
    return chunkReducer.isUncompressed() ? ResultSharing.SHARED_DEFERRED : ResultSharing.SHARED;
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    ExchangePattern routing =
        AlgorithmSelector.choose(
            chunkReducer.spec.routing(),
            chunkReducer.encodedBytes(tensor),
            topology.siteCount(),
            chunkReducer.codec.isLossless());
    return IntStream.range(0, chunkLayout.count())
        .mapToObj(chunk -> ChunkRoute.allToAll(chunk, routing, -1))
        .toList();
  }

  @Override
  public long maxBytes(long chunk) {
    return chunkReducer.maxBytes(chunkLayout.length((int) chunk));
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    encode(chunk, chunkLayout.slice(tensor, (int) chunk), null, out);
  }

  @Override
  public void merge(long chunk, List<Addend> addends, PagedFrame out) {
    timer.timeDecode(
        () ->
            chunkReducer.merge(
                op,
                false,
                addends,
                chunkLayout.length((int) chunk),
                roundingSeed(chunk, true),
                out));
  }

  @Override
  public void deliver(long chunk, List<Addend> addends) {
    timer.timeDecode(
        () -> chunkReducer.combine(op, false, addends, chunkLayout.slice(tensor, (int) chunk)));
  }

  @Override
  void complete(RoundResult result) {
    if (result.format() != RoundResult.Format.DENSE) {
      super.complete(result);
      return;
    }
    if (result.hasContributor(context.rank())) {
      timer.addEncoded(tensor.length() * tensor.dataType().bytes() - timer.encodedBytes());
    }
    timer.timeDecode(() -> result.copyTo(tensor, chunkReducer.kernels));
  }
}
