package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Combines the members' inputs for each rank at that rank. With sites and a quantizing codec this
 * is ZeRO++'s qgZ: one exchange inside the site and one between sites, each decoded and summed in
 * fp32.
 */
public final class ReduceScatter extends SingleCall {
  private final Call call;
  private final Shards inputs;
  private final Tensor output;
  private final ReduceOp op;

  /** Set for a gradient. */
  private @Nullable Double weight;

  private @Nullable List<Tensor> residuals;

  public ReduceScatter(Caller caller, List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    super(caller);
    SegmentedTensor.requireWritable(output);
    List<Tensor> checked = caller.byRank("inputs", inputs, output.dataType(), false);
    caller.requireOwnLength("output", output, "inputs", checked);
    call = Caller.withLengths(AllReduce.withOp(coder.call("reduceScatter"), op), checked);
    this.inputs = new Shards(checked, coder);
    this.output = output;
    this.op = op;
  }

  /**
   * The weighted mean of gradients. A rank with weight 0, or with NaN or infinity, is left out.
   *
   * @param residuals fp32 tensors as long as the inputs, in which to keep what the codec drops
   */
  public static ReduceScatter ofGradients(
      Caller caller,
      List<? extends Tensor> inputs,
      Tensor output,
      double weight,
      @Nullable List<Tensor> residuals) {
    Share.requireWeight(weight);
    ReduceScatter mean = new ReduceScatter(caller, inputs, output, ReduceOp.MEAN);
    mean.weight = weight;
    mean.residuals = residuals;
    return mean;
  }

  /** Refuses what {@link #ofGradients} would, for a call that is to be put together later. */
  public static void requireWeight(double weight) {
    Share.requireWeight(weight);
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  Offer offer() {
    if (weight == null || weight == 0) {
      return weight == null ? Offer.plain(0) : Offer.NOTHING;
    }
    float[] largest = new float[1];
    watch.encoding(() -> largest[0] = coder.kernels.maxMagnitude(Tensor.concat(inputs.tensors)));
    // Half the range leaves room for the residual.
    return Float.isFinite(2 * largest[0])
        ? new Offer(Offer.Status.CONTRIBUTES, weight, weight, 0)
        : Offer.NOT_FINITE;
  }

  @Override
  public Outcome outcome() {
    return Outcome.PRIVATE;
  }

  @Override
  public List<Route> routes(Seating seating) {
    return inputs.routes(seating, Route::allToOne);
  }

  @Override
  public long maxBytes(long piece) {
    return coder.maxBytes(inputs.length(piece));
  }

  @Override
  public void encode(long piece, PagedFrame out) {
    Tensor residual =
        residuals == null ? null : inputs.in(residuals.get(inputs.rankOf(piece)), piece);
    encode(piece, inputs.in(piece), residual, out);
  }

  @Override
  public void merge(long piece, List<Term> terms, PagedFrame out) {
    watch.decoding(
        () ->
            coder.merge(
                op, weight != null, terms, inputs.length(piece), counter(piece, true), out));
  }

  @Override
  public void deliver(long piece, List<Term> terms) {
    watch.decoding(() -> coder.combine(op, weight != null, terms, inputs.in(output, piece)));
  }
}
