package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Grid;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Bundle;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Costs;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import io.gradwire.internal.exchange.Shelf;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The all-reduce and broadcast collectives, in place. Without compression or sites the tensor streams through a {@link DenseExchange}, which saves a copy at each end. */
public final class AllReduce extends SingleCall {
  private final Call call;
  private final Offer offer;
  private final Tensor tensor;
  private final Grid grid;

  /** Null for a broadcast. */
  private final @Nullable ReduceOp op;

  private AllReduce(Caller caller, Call call, Offer offer, Tensor tensor, @Nullable ReduceOp op) {
    super(caller);
    SegmentedTensor.requireWritable(tensor);
    this.call = call.with(tensor);
    this.offer = offer;
    this.tensor = tensor;
    this.op = op;
    grid = coder.cut(tensor, caller.size());
  }

  public static AllReduce of(Caller caller, Tensor tensor, ReduceOp op) {
    return new AllReduce(
        caller, withOp(caller.coder().call("allReduce"), op), Offer.plain(0), tensor, op);
  }

  static Call withOp(Call call, ReduceOp op) {
    return call.with(
        "the operation " + requireNonNull(op, "op"), "use the same ReduceOp on every rank");
  }

  /** A broadcast is an all-reduce with one contributor, so the root sends less than two tensors in a group of any size. If the root is lost, the round has no contributor and the tensor is left unchanged. */
  public static AllReduce broadcast(Caller caller, Tensor tensor, int root) {
    Call call =
        caller
            .coder()
            .call("broadcast")
            .with("the root " + root, "name the same root on every rank");
    return new AllReduce(
        caller, call, root == caller.rank() ? Offer.plain(0) : Offer.NOTHING, tensor, null);
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  Offer offer() {
    return offer;
  }

  @Override
  long maxResultBytes() {
    return Bundle.maxBytes(
        grid.count(),
        grid.count()
            * coder.maxBytes(grid.length() / Math.max(1, grid.count()) + grid.blockLength()),
        caller.size());
  }

  @Override
  Exchange exchange(Seating seating, long number, Shelf shelf) {
    if (!coder.isRaw() || seating.hasSites()) {
      return super.exchange(seating, number, shelf);
    }
    if (offer.contributes()) {
      watch.contributed(tensor, Stopwatch.bytesOf(tensor));
    }
    return new DenseExchange(
        seating.self(), seating.members(), shelf, tensor, coder.kernels, new Exact());
  }

  private final class Exact implements DenseExchange.Combiner {
    private Weights weights = Weights.sum(1, 1);

    @Override
    public void prepare(List<Offer> offers) {
      int count = (int) offers.stream().filter(Offer::contributes).count();
      weights = Weights.sum(count, op == ReduceOp.MEAN ? count : 1);
    }

    @Override
    public boolean hasOneTerm() {
      return op == null;
    }

    @Override
    public void combine(long offset, List<Tensor> terms, Tensor out) {
      watch.decoding(
          () -> {
            if (op == null) {
              coder.kernels.copy(terms.get(0), out);
            } else if (op == ReduceOp.MIN || op == ReduceOp.MAX) {
              coder.kernels.extreme(terms, op == ReduceOp.MAX, out);
            } else {
              coder.kernels.sum(terms, weights, out);
            }
          });
    }
  }

  /** The tensor must stay intact if a retry could stream it, or could find that a broadcast's root is gone. */
  @Override
  public Outcome outcome() {
    return coder.isRaw() || op == null ? Outcome.SHARED_AT_THE_END : Outcome.SHARED;
  }

  @Override
  public List<Route> routes(Seating seating) {
    Routing way =
        Costs.choose(
            coder.spec.routing(), coder.bytes(tensor), seating.sites(), coder.codec.isLossless());
    return IntStream.range(0, grid.count())
        .mapToObj(piece -> Route.allToAll(piece, way, -1))
        .toList();
  }

  @Override
  public long maxBytes(long piece) {
    return coder.maxBytes(grid.length((int) piece));
  }

  @Override
  public void encode(long piece, PagedFrame out) {
    encode(piece, grid.in(tensor, (int) piece), null, out);
  }

  @Override
  public void merge(long piece, List<Term> terms, PagedFrame out) {
    watch.decoding(
        () ->
            coder.merge(
                opOrSum(), false, terms, grid.length((int) piece), counter(piece, true), out));
  }

  /** A broadcast has a single addend, so the operation does not matter. */
  private ReduceOp opOrSum() {
    return op == null ? ReduceOp.SUM : op;
  }

  @Override
  public void deliver(long piece, List<Term> terms) {
    if (op != null || !terms.isEmpty()) {
      watch.decoding(() -> coder.combine(opOrSum(), false, terms, grid.in(tensor, (int) piece)));
    }
  }

  @Override
  void complete(Result result) {
    if (result.form() != Result.Form.DENSE) {
      super.complete(result);
      return;
    }
    if (result.hasContributor(caller.rank())) {
      watch.encoded(tensor.length() * tensor.dataType().bytes() - watch.encodedBytes());
    }
    if (op != null || result.hasContributors()) {
      watch.decoding(() -> result.copyTo(tensor, coder.kernels));
    }
  }
}
