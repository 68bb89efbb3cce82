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
import io.gradwire.internal.call.StaleWeightGuard;
import io.gradwire.internal.call.TensorTransfer;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Implements {@link Collectives} for one compression: it builds each operation and has the {@link
 * GroupMember} run it. Both communicators extend it.
 */
public class GroupCollectives implements Collectives {
  private final @Nullable GroupMember member;
  private final CallContext context;

  /** Sends and receives run concurrently with rounds, so they need their own kernels. */
  final CallContext transferContext;

  /** {@code member} is null for a worker that dials only parameter servers. */
  GroupCollectives(@Nullable GroupMember member, CallContext context, CallContext transferContext) {
    this.member = member;
    this.context = context;
    this.transferContext = transferContext;
  }

  final GroupMember member() {
    if (member == null) {
      throw ServerOnlyCommunicator.noGroupError();
    }
    return member;
  }

  /** Returns the context for collective calls. */
  public final CallContext context() {
    return context;
  }

  @Override
  public final int rank() {
    return context.rank();
  }

  @Override
  public final int size() {
    return context.worldSize();
  }

  @Override
  public final GroupCollectives compressed(Compression compression) {
    return new GroupCollectives(
        member(),
        context.withCompression(compression),
        transferContext.withCompression(compression));
  }

  /** Runs an operation that another gradwire module has built with {@link #context}. */
  public final Round call(CollectiveOp operation) {
    return member().call(() -> member().runAsMember(operation));
  }

  private CompletableFuture<Round> callAsync(CollectiveOp operation) {
    return member().queue.submit(() -> call(operation));
  }

  @Override
  public final Round allReduce(Tensor tensor, ReduceOp op) {
    return call(AllReduce.of(context, tensor, op));
  }

  @Override
  public final CompletableFuture<Round> allReduceAsync(Tensor tensor, ReduceOp op) {
    return callAsync(AllReduce.of(context, tensor, op));
  }

  @Override
  public final Round broadcast(Tensor tensor, int root) {
    return requireRoot(call(prepareBroadcast(tensor, root)), root);
  }

  @Override
  public final CompletableFuture<Round> broadcastAsync(Tensor tensor, int root) {
    CollectiveOp copy = prepareBroadcast(tensor, root);
    return member().queue.submit(() -> requireRoot(call(copy), root));
  }

  /** Implements {@link io.gradwire.Communicator#broadcastToJoiners}. */
  public final void broadcastToJoiners(Round round, Tensor state) {
    if (round.joined().isEmpty()) {
      return;
    }
    member().awaitAsyncCalls();
    for (int root : member().view().members()) {
      if (!round.joined().contains(root)
          && !call(prepareBroadcast(state, root)).contributors().isEmpty()) {
        return;
      }
    }
    throw new IllegalStateException(
        "every member that had the state was lost before it reached the joiners "
            + round.joined()
            + "; restart the job from a checkpoint");
  }

  /**
   * Broadcasts something other than the weights of a plain reducer. If the root is lost, the round
   * has no contributor and the tensor is unchanged.
   */
  public final Round tryBroadcast(Tensor tensor, int root) {
    return call(new Broadcast(context, tensor, root, new StaleWeightGuard()));
  }

  /**
   * Does not check that the root is a member. While calls are unfinished the view may differ
   * between ranks, so only the round's result can show that.
   */
  private CollectiveOp prepareBroadcast(Tensor tensor, int root) {
    if (root < 0 || root >= size()) {
      throw new IllegalArgumentException(
          "the root is " + root + ", but the members are " + member().view().members());
    }
    return new Broadcast(context, tensor, root, member().reducers.staleWeightGuard());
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
              member().view().members().stream().filter(rank -> rank != root).toList()));
    }
    return round;
  }

  @Override
  public final Round reduceScatter(List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return call(new ReduceScatter(context, inputs, output, op));
  }

  @Override
  public final CompletableFuture<Round> reduceScatterAsync(
      List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return callAsync(new ReduceScatter(context, inputs, output, op));
  }

  @Override
  public final Round allGather(Tensor input, List<? extends Tensor> outputs) {
    return call(new AllGather(context, input, outputs));
  }

  @Override
  public final CompletableFuture<Round> allGatherAsync(
      Tensor input, List<? extends Tensor> outputs) {
    return callAsync(new AllGather(context, input, outputs));
  }

  @Override
  public final Round allToAll(List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return call(new AllToAll(context, inputs, outputs));
  }

  @Override
  public final CompletableFuture<Round> allToAllAsync(
      List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return callAsync(new AllToAll(context, inputs, outputs));
  }

  private TensorTransfer newTransfer(Tensor tensor, int rank, boolean sends) {
    return new TensorTransfer(
        transferContext, tensor, rank, sends, member().settings.callTimeout());
  }

  @Override
  public final void send(Tensor tensor, int to) {
    member().transfer(newTransfer(tensor, to, true));
  }

  @Override
  public final CompletableFuture<Void> sendAsync(Tensor tensor, int to) {
    return member().transferAsync(newTransfer(tensor, to, true));
  }

  @Override
  public final void receive(Tensor tensor, int from) {
    member().transfer(newTransfer(tensor, from, false));
  }

  @Override
  public final CompletableFuture<Void> receiveAsync(Tensor tensor, int from) {
    return member().transferAsync(newTransfer(tensor, from, false));
  }
}
