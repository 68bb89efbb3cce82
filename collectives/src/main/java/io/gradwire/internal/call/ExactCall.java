package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;

/** A call that combines whole tensors exactly. */
public final class ExactCall implements Collective<Round> {
  private final Call call;
  private final Offer offer;
  private final Tensor tensor;
  private final Kernels kernels;
  private final DenseExchange.Combiner combiner;
  private final boolean clearsWhenEmpty;
  private final Stopwatch watch = new Stopwatch();
  private long frameBytes;

  private ExactCall(
      Call call,
      Offer offer,
      Tensor tensor,
      Kernels kernels,
      DenseExchange.Combiner combiner,
      boolean clearsWhenEmpty) {
    SegmentedTensor.requireWritable(tensor);
    this.call = call.with(tensor);
    this.offer = offer;
    this.tensor = tensor;
    this.kernels = kernels;
    this.combiner = combiner;
    this.clearsWhenEmpty = clearsWhenEmpty;
  }

  public static ExactCall allReduce(Tensor tensor, ReduceOp op, Kernels kernels) {
    DenseExchange.Combiner combiner =
        switch (op) {
          case SUM, MEAN ->
              (offset, terms, out) ->
                  kernels.sum(
                      terms,
                      Weights.sum(terms.size(), op == ReduceOp.MEAN ? terms.size() : 1),
                      out);
          case MIN, MAX -> (offset, terms, out) -> kernels.extreme(terms, op == ReduceOp.MAX, out);
        };
    Call call =
        Call.of("allReduce").with("the operation " + op, "use the same ReduceOp on every rank");
    return new ExactCall(call, Offer.plain(0), tensor, kernels, combiner, true);
  }

  /**
   * An all-reduce with one contributor, so that the root sends under two tensors for any N. If the
   * root is lost the round has no contributor, and the tensor stays as it is.
   */
  public static ExactCall broadcast(Tensor tensor, int root, boolean isRoot, Kernels kernels) {
    return new ExactCall(
        Call.of("broadcast").with("the root " + root, "name the same root on every rank"),
        isRoot ? Offer.plain(0) : Offer.NOTHING,
        tensor,
        kernels,
        (offset, terms, out) -> kernels.copy(terms.get(0), out),
        false);
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  public Operation prepare(boolean stale) {
    long bytes = tensor.length() * tensor.dataType().bytes();
    frameBytes = offer.contributes() && !stale ? bytes : 0;
    return new Operation(
        call,
        call,
        null,
        stale ? Offer.STALE : offer,
        bytes,
        (self, members, shelf) ->
            new DenseExchange(
                self,
                members,
                shelf,
                tensor,
                kernels,
                (offset, terms, out) ->
                    watch.decoding(() -> combiner.combine(offset, terms, out))));
  }

  @Override
  public Round finish(Result result, long bytesSent) {
    if (clearsWhenEmpty || result.hasContributors()) {
      watch.decoding(() -> result.copyTo(tensor, kernels));
    }
    return watch.finish(result, result.joined(), bytesSent, frameBytes);
  }
}
