package io.gradwire.internal.group;

import io.gradwire.Collectives;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.call.AllToAll;
import io.gradwire.internal.call.Broadcast;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReduceScatter;
import io.gradwire.internal.call.TensorTransfer;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;

/**
 * Implements {@link Collectives} for one compression: it builds each operation and passes it to the
 * communicator's {@link CallQueue}. Both communicators and the result of {@link #compressed} extend
 * it.
 */
public abstract class AbstractCollectives implements Collectives {
  abstract GroupCommunicator communicator();

  /** Returns the context for collective calls. */
  public abstract CallContext context();

  /**
   * Returns the context for sends and receives. They run concurrently with rounds, so they need
   * their own kernels.
   */
  abstract CallContext transferContext();

  /** A communicator's operations under another compression. */
  static final class Compressed extends AbstractCollectives {
    private final GroupCommunicator communicator;
    private final CallContext context;
    private final CallContext transferContext;

    Compressed(GroupCommunicator communicator, CallContext context, CallContext transferContext) {
      this.communicator = communicator;
      this.context = context;
      this.transferContext = transferContext;
    }

    @Override
    GroupCommunicator communicator() {
      return communicator;
    }

    @Override
    public CallContext context() {
      return context;
    }

    @Override
    CallContext transferContext() {
      return transferContext;
    }
  }

  @Override
  public final int rank() {
    return context().rank();
  }

  @Override
  public final int size() {
    return context().worldSize();
  }

  @Override
  public final AbstractCollectives compressed(Compression compression) {
    return new Compressed(
        communicator(),
        context().withCompression(compression),
        transferContext().withCompression(compression));
  }

  /** Runs an operation that another gradwire module has built with {@link #context}. */
  public final Round call(CollectiveOp<Round> operation) {
    return communicator().callQueue().call(() -> communicator().runAsMember(operation));
  }

  /** The asynchronous form of {@link #call}. */
  public final CompletableFuture<Round> callAsync(CollectiveOp<Round> operation) {
    return communicator().callQueue().callAsync(() -> call(operation));
  }

  @Override
  public final Round allReduce(Tensor tensor, ReduceOp op) {
    return call(AllReduce.of(context(), tensor, op));
  }

  @Override
  public final CompletableFuture<Round> allReduceAsync(Tensor tensor, ReduceOp op) {
    return callAsync(AllReduce.of(context(), tensor, op));
  }

  @Override
  public final Round broadcast(Tensor tensor, int root) {
    return requireRoot(call(prepareBroadcast(tensor, root)), root);
  }

  @Override
  public final CompletableFuture<Round> broadcastAsync(Tensor tensor, int root) {
    CollectiveOp<Round> copy = prepareBroadcast(tensor, root);
    return communicator().callQueue().callAsync(() -> requireRoot(call(copy), root));
  }

  /** Broadcasts. If the root is lost, the round has no contributor and the tensor is unchanged. */
  public final Round tryBroadcast(Tensor tensor, int root) {
    return call(new Broadcast(context(), tensor, root));
  }

  /**
   * Does not check that the root is a member. While calls are unfinished the view may differ
   * between ranks, so only the round's result can show that.
   */
  private CollectiveOp<Round> prepareBroadcast(Tensor tensor, int root) {
    if (root < 0 || root >= size()) {
      throw new IllegalArgumentException(
          "the root is " + root + ", but the members are " + communicator().view().members());
    }
    Broadcast copy = new Broadcast(context(), tensor, root);
    return communicator().staleWeightGuard().guardBroadcast(root == rank(), tensor.length(), copy);
  }

  private Round requireRoot(Round round, int root) {
    if (round.contributors().isEmpty()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "broadcast round %d: the root, rank %d, %s, so no tensor has changed; broadcast"
                  + " from one of %s",
              round.number(),
              root,
              round.leftOut().get(root) == Round.Reason.STALE
                  ? "has missed rounds and holds out-of-date values"
                  : "was lost",
              communicator().view().members().stream().filter(member -> member != root).toList()));
    }
    return round;
  }

  @Override
  public final Round reduceScatter(List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return call(new ReduceScatter(context(), inputs, output, op));
  }

  @Override
  public final CompletableFuture<Round> reduceScatterAsync(
      List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return callAsync(new ReduceScatter(context(), inputs, output, op));
  }

  @Override
  public final Round allGather(Tensor input, List<? extends Tensor> outputs) {
    return call(new AllGather(context(), input, outputs));
  }

  @Override
  public final CompletableFuture<Round> allGatherAsync(
      Tensor input, List<? extends Tensor> outputs) {
    return callAsync(new AllGather(context(), input, outputs));
  }

  @Override
  public final Round allToAll(List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return call(new AllToAll(context(), inputs, outputs));
  }

  @Override
  public final CompletableFuture<Round> allToAllAsync(
      List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return callAsync(new AllToAll(context(), inputs, outputs));
  }

  private TensorTransfer newTransfer(Tensor tensor, int rank, boolean sends) {
    return new TensorTransfer(
        transferContext(), tensor, rank, sends, communicator().settings().callTimeout());
  }

  @Override
  public final void send(Tensor tensor, int to) {
    communicator().callQueue().transfer(newTransfer(tensor, to, true));
  }

  @Override
  public final CompletableFuture<Void> sendAsync(Tensor tensor, int to) {
    return communicator().callQueue().transferAsync(newTransfer(tensor, to, true));
  }

  @Override
  public final void receive(Tensor tensor, int from) {
    communicator().callQueue().transfer(newTransfer(tensor, from, false));
  }

  @Override
  public final CompletableFuture<Void> receiveAsync(Tensor tensor, int from) {
    return communicator().callQueue().transferAsync(newTransfer(tensor, from, false));
  }
}
