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

/** The reduce-scatter collective: each rank receives the reduction of all members' inputs for that rank. With sites and a quantizing codec this is ZeRO++'s qgZ: one exchange inside the site and one between sites, each decoded and summed in fp32. */
public final class ReduceScatter extends SingleCall {
  private final Call call;
  private final Shards inputs;
  private final Tensor output;
  private final ReduceOp op;

  /**
   * The extra arguments of a reduce-scatter of gradients.
   * @param seed seeds stochastic rounding instead of the round's number, which changes when a job resumes
   * @param residuals for each rank, an fp32 tensor as long as its input that keeps what the codec drops
   * @param siteCoder encodes a site's sum in the same format as the call's codec. No residual keeps its error.
   */
  public record Gradient(
      double weight, long seed, @Nullable List<Tensor> residuals, Coder siteCoder) {}

  private final @Nullable Gradient gradient;

  public ReduceScatter(Caller caller, List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    this(caller, inputs, inputs.stream().map(List::<Tensor>of).toList(), output, op, null);
  }

  private ReduceScatter(
      Caller caller,
      List<? extends Tensor> inputs,
      List<List<Tensor>> parts,
      Tensor output,
      ReduceOp op,
      @Nullable Gradient gradient) {
    super(caller);
    SegmentedTensor.requireWritable(output);
    List<Tensor> checked = caller.byRank("inputs", inputs, output.dataType(), false);
    caller.requireOwnLength("output", output, "inputs", checked);
    call = Caller.withLengths(AllReduce.withOp(coder.call("reduceScatter"), op), checked);
    this.inputs = new Shards(checked, parts, coder);
    this.output = output;
    this.op = op;
    this.gradient = gradient;
  }

  /**
   * Computes the weighted mean of gradients. A rank is left out if its weight is 0, or if its gradient holds NaN, infinity or a value too large for the codec.
   * @param inputs for each rank, its ranges of the model's parts. No codec block spans two ranges.
   */
  public static ReduceScatter ofGradients(
      Caller caller, List<List<Tensor>> inputs, Tensor output, Gradient gradient) {
    Share.requireWeight(gradient.weight);
    return new ReduceScatter(
        caller, Shards.joined(inputs), inputs, output, ReduceOp.MEAN, gradient);
  }

  /** Checks a weight as {@link #ofGradients} does, for a call that is only built later. */
  public static void requireWeight(double weight) {
    Share.requireWeight(weight);
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  Offer offer() {
    if (gradient == null || gradient.weight == 0) {
      return gradient == null ? Offer.plain(0) : Offer.NOTHING;
    }
    float[] largest = new float[1];
    watch.encoding(() -> largest[0] = coder.kernels.maxMagnitude(Tensor.concat(inputs.tensors)));
    // Half the range of fp32 leaves room for the residual.
    return largest[0] <= Math.min(Float.MAX_VALUE / 2, coder.codec.largest())
        ? new Offer(Offer.Status.CONTRIBUTES, gradient.weight, gradient.weight, 0)
        : Offer.NOT_FINITE;
  }

  @Override
  long seed() {
    return gradient == null ? super.seed() : gradient.seed;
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
    List<Tensor> residuals = gradient == null ? null : gradient.residuals;
    Tensor residual =
        residuals == null ? null : inputs.in(residuals.get(inputs.rankOf(piece)), piece);
    encode(piece, inputs.in(piece), residual, out);
  }

  @Override
  public void merge(long piece, List<Term> terms, PagedFrame out) {
    Coder merger = gradient == null ? coder : gradient.siteCoder;
    watch.decoding(
        () ->
            merger.merge(
                op, gradient != null, terms, inputs.length(piece), counter(piece, true), out));
  }

  @Override
  public void deliver(long piece, List<Term> terms) {
    watch.decoding(() -> coder.combine(op, gradient != null, terms, inputs.in(output, piece)));
  }
}
