package io.gradwire.internal.group;

import io.gradwire.Collectives;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.call.AllToAll;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.ReduceScatter;
import io.gradwire.internal.call.Shipment;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;

/** Implements {@link Collectives} for one compression: it builds each operation and passes it to the communicator's {@link Desk}. Both communicators and the result of {@link #compressed} extend it. */
public abstract class Calls implements Collectives {
  abstract Member world();

  /** Returns the context for collective calls. */
  public abstract Caller caller();

  /** Returns the context for sends and receives. They run concurrently with rounds, so they need their own kernels. */
  abstract Caller shipper();

  /** A communicator's operations under another compression. */
  static final class Compressed extends Calls {
    private final Member world;
    private final Caller caller;
    private final Caller shipper;

    Compressed(Member world, Caller caller, Caller shipper) {
      this.world = world;
      this.caller = caller;
      this.shipper = shipper;
    }

    @Override
    Member world() {
      return world;
    }

    @Override
    public Caller caller() {
      return caller;
    }

    @Override
    Caller shipper() {
      return shipper;
    }
  }

  @Override
  public final int rank() {
    return caller().rank();
  }

  @Override
  public final int size() {
    return caller().size();
  }

  @Override
  public final Calls compressed(Compression compression) {
    return new Compressed(world(), caller().with(compression), shipper().with(compression));
  }

  /** Runs an operation that another gradwire module has built with {@link #caller}. */
  public final Round make(Collective<Round> call) {
    return world().desk().call(() -> world().run(call));
  }

  /** The asynchronous form of {@link #make}. */
  public final CompletableFuture<Round> start(Collective<Round> call) {
    return world().desk().later(() -> make(call));
  }

  @Override
  public final Round allReduce(Tensor tensor, ReduceOp op) {
    return make(AllReduce.of(caller(), tensor, op));
  }

  @Override
  public final CompletableFuture<Round> allReduceAsync(Tensor tensor, ReduceOp op) {
    return start(AllReduce.of(caller(), tensor, op));
  }

  @Override
  public final Round broadcast(Tensor tensor, int root) {
    return requireRoot(make(fromRank(tensor, root)), root);
  }

  @Override
  public final CompletableFuture<Round> broadcastAsync(Tensor tensor, int root) {
    Collective<Round> copy = fromRank(tensor, root);
    return world().desk().later(() -> requireRoot(make(copy), root));
  }

  /** Broadcasts. If the root is lost, the round has no contributor and the tensor is unchanged. */
  public final Round tryBroadcast(Tensor tensor, int root) {
    return make(AllReduce.broadcast(caller(), tensor, root));
  }

  /** Does not check that the root is a member. While calls are unfinished the view may differ between ranks, so only the round's result can show that. */
  private Collective<Round> fromRank(Tensor tensor, int root) {
    if (root < 0 || root >= size()) {
      throw new IllegalArgumentException(
          "the root is " + root + ", but the members are " + world().view().members());
    }
    AllReduce copy = AllReduce.broadcast(caller(), tensor, root);
    return world().staleWeights().guardBroadcast(root == rank(), tensor.length(), copy);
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
              world().view().members().stream().filter(member -> member != root).toList()));
    }
    return round;
  }

  @Override
  public final Round reduceScatter(List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return make(new ReduceScatter(caller(), inputs, output, op));
  }

  @Override
  public final CompletableFuture<Round> reduceScatterAsync(
      List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    return start(new ReduceScatter(caller(), inputs, output, op));
  }

  @Override
  public final Round allGather(Tensor input, List<? extends Tensor> outputs) {
    return make(new AllGather(caller(), input, outputs));
  }

  @Override
  public final CompletableFuture<Round> allGatherAsync(
      Tensor input, List<? extends Tensor> outputs) {
    return start(new AllGather(caller(), input, outputs));
  }

  @Override
  public final Round allToAll(List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return make(new AllToAll(caller(), inputs, outputs));
  }

  @Override
  public final CompletableFuture<Round> allToAllAsync(
      List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    return start(new AllToAll(caller(), inputs, outputs));
  }

  private Shipment shipment(Tensor tensor, int rank, boolean sends) {
    return new Shipment(shipper(), tensor, rank, sends, world().settings().callTimeout());
  }

  @Override
  public final void send(Tensor tensor, int to) {
    world().desk().ship(shipment(tensor, to, true));
  }

  @Override
  public final CompletableFuture<Void> sendAsync(Tensor tensor, int to) {
    return world().desk().shipLater(shipment(tensor, to, true));
  }

  @Override
  public final void receive(Tensor tensor, int from) {
    world().desk().ship(shipment(tensor, from, false));
  }

  @Override
  public final CompletableFuture<Void> receiveAsync(Tensor tensor, int from) {
    return world().desk().shipLater(shipment(tensor, from, false));
  }
}
