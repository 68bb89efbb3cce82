package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SerializedRoundResult;
import java.util.List;

/**
 * The all-gather collective: every member receives every member's input. With a quantizing codec
 * this is ZeRO++'s qwZ.
 */
public final class AllGather extends StatelessCollective {

  private final Tensor input;
  private final PerRankChunks outputs;

  public AllGather(CallContext context, Tensor input, List<? extends Tensor> outputs) {
    this(context, input, outputs, outputs.stream().map(List::<Tensor>of).toList());
  }

  /** Gathers several parts from each rank, without letting a codec block span two parts. */
  public static AllGather ofParts(CallContext context, Tensor input, List<List<Tensor>> outputs) {
    return new AllGather(context, input, PerRankChunks.concatParts(outputs), outputs);
  }

  private AllGather(
      CallContext context, Tensor input, List<? extends Tensor> outputs, List<List<Tensor>> parts) {
    super(context, context.signature("allGather").withLengths(outputs));
    List<Tensor> checked =
        context.checkOnePerRank("outputs", outputs, SegmentedTensor.cast(input).dataType(), true);
    context.requireOwnLength("input", input, "outputs", checked);

    this.input = input;
    this.outputs = new PerRankChunks(checked, parts, chunkReducer);
  }

  @Override
  long maxResultBytes() {
    long length = outputs.tensors.stream().mapToLong(Tensor::length).sum();
    long slack = outputs.count() * chunkReducer.maxBytes(chunkReducer.codec.blockLength());
    return SerializedRoundResult.maxBytes(
        outputs.count(), chunkReducer.maxBytes(length) + slack, 1);
  }

  @Override
  public ResultSharing resultSharing() {
    return ResultSharing.SHARED;
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    return outputs.routes(
        topology,
        (chunk, member, turn) -> ChunkRoute.unmerged(chunk, member, ChunkRoute.ALL, turn));
  }

  @Override
  public long maxBytes(long chunk) {
    return chunkReducer.maxBytes(outputs.length(chunk));
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    encode(chunk, outputs.view(input, chunk), null, out);
  }

  @Override
  public void deliver(long chunk, List<Addend> addends) {
    timer.timeDecode(() -> chunkReducer.decodeSingle(addends, outputs.view(chunk)));
  }

  @Override
  void complete(RoundResult result) {
    super.complete(result);
    clearAbsent(result, outputs.tensors);
  }
}
