package io.gradwire.internal.call;

import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SignatureField;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/**
 * The all-to-all collective: each member sends a separate tensor to every member. Only the sender
 * and the receiver of a tensor know its length, so each pair compares lengths directly. With W
 * ranks, chunk i from rank s to rank t has the number (iW + s)W + t.
 */
public final class AllToAll extends StatelessCollective {

  private final PerRankChunks inputs;
  private final PerRankChunks outputs;

  public AllToAll(
      CallContext context, List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    super(context, context.signature("allToAll").with(SignatureField.DATA_TYPE, typeOf(inputs)));
    DataType type = typeOf(inputs);
    this.inputs =
        new PerRankChunks(context.checkOnePerRank("inputs", inputs, type, false), chunkReducer);
    this.outputs =
        new PerRankChunks(context.checkOnePerRank("outputs", outputs, type, true), chunkReducer);
    context.requireOwnLength(
        "input for itself", inputs.get(context.rank()), "outputs", this.outputs.tensors);
  }

  private static DataType typeOf(List<? extends Tensor> tensors) {
    return tensors.isEmpty() ? DataType.FLOAT32 : tensors.get(0).dataType();
  }

  @Override
  public ResultSharing resultSharing() {
    return ResultSharing.PER_MEMBER;
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    int self = topology.self();
    int size = context.worldSize();
    int rank = context.rank();
    Stream<ChunkRoute> sent =
        inputs
            .routes(
                topology,
                (chunk, member, turn) ->
                    ChunkRoute.unmerged(
                        (chunk / size * size + rank) * size + chunk % size, self, member, turn))
            .stream();
    Stream<ChunkRoute> received =
        outputs
            .routes(
                topology,
                (chunk, member, turn) ->
                    ChunkRoute.unmerged(chunk * size + rank, member, self, turn))
            .stream();
    return Stream.concat(sent, received.filter(route -> route.source() != self)).toList();
  }

  /** Converts the number of a chunk for this rank to its number within {@code outputs}. */
  private long outputChunkOf(long chunk) {
    return chunk / context.worldSize();
  }

  @Override
  public long maxBytes(long chunk) {
    return chunkReducer.maxBytes(outputs.length(outputChunkOf(chunk)));
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    int size = context.worldSize();
    encode(chunk, inputs.view(chunk / size / size * size + chunk % size), null, out);
  }

  @Override
  public void deliver(long chunk, List<Addend> addends) {
    timer.timeDecode(() -> chunkReducer.decodeSingle(addends, outputs.view(outputChunkOf(chunk))));
  }

  @Override
  public boolean checksLengths() {
    return true;
  }

  @Override
  public PairLengths lengthsFor(int rank) {
    return new PairLengths(inputs.tensors.get(rank).length(), outputs.tensors.get(rank).length());
  }

  @Override
  public void checkLengths(int rank, PairLengths theirs) {
    PairLengths ours = lengthsFor(rank);
    requireSameLength(rank, theirs.sends(), context.rank(), ours.expects());
    requireSameLength(context.rank(), ours.sends(), rank, theirs.expects());
  }

  private static void requireSameLength(int from, long sends, int to, long expects) {
    if (sends != expects) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "allToAll: rank %d has %d elements for rank %d, but that expects %d; give an output"
                  + " the length of its sender's input",
              from,
              sends,
              to,
              expects));
    }
  }

  @Override
  void complete(RoundResult result) {
    super.complete(result);
    clearAbsent(result, outputs.tensors);
  }
}
