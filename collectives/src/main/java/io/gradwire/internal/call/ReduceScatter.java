package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.ChunkRoute;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The reduce-scatter collective: each rank receives the reduction of all members' inputs for that
 * rank. With sites and a quantizing codec this is ZeRO++'s qgZ: one exchange inside the site and
 * one between sites, each decoded and summed in fp32.
 */
public final class ReduceScatter extends StatelessCollective {

  private final PerRankChunks inputs;
  private final Tensor output;
  private final ReduceOp op;

  /**
   * The extra arguments of a reduce-scatter of gradients.
   *
   * @param seed seeds stochastic rounding instead of the round's number, which changes when a job
   *     resumes
   * @param residuals for each rank, an fp32 tensor as long as its input that keeps what the codec
   *     drops
   * @param siteReducer encodes a site's sum in the same format as the call's codec. No residual
   *     keeps its error.
   */
  public record GradientOptions(
      double weight,
      long seed,
      @Nullable List<Tensor> residuals,
      CollectiveChunkCodec siteReducer) {}

  private final @Nullable GradientOptions gradientOptions;

  public ReduceScatter(
      CallContext context, List<? extends Tensor> inputs, Tensor output, ReduceOp op) {
    this(context, inputs, inputs.stream().map(List::<Tensor>of).toList(), output, op, null);
  }

  private ReduceScatter(
      CallContext context,
      List<? extends Tensor> inputs,
      List<List<Tensor>> parts,
      Tensor output,
      ReduceOp op,
      @Nullable GradientOptions gradientOptions) {
    super(context, context.signature("reduceScatter", op).withLengths(inputs));
    SegmentedTensor.requireWritable(output);
    List<Tensor> checked = context.checkOnePerRank("inputs", inputs, output.dataType(), false);
    context.requireOwnLength("output", output, "inputs", checked);
    this.inputs = new PerRankChunks(checked, parts, chunkReducer);
    this.output = output;
    this.op = op;
    this.gradientOptions = gradientOptions;
  }

  /**
   * Computes the weighted mean of gradients. A rank is left out if its weight is 0, or if its
   * gradient holds NaN, infinity or a value too large for the codec.
   *
   * @param inputs for each rank, its ranges of the model's parts. No codec block spans two ranges.
   */
  public static ReduceScatter ofGradients(
      CallContext context,
      List<List<Tensor>> inputs,
      Tensor output,
      GradientOptions gradientOptions) {
    RoundContributionMetadata.requireWeight(gradientOptions.weight);
    return new ReduceScatter(
        context, PerRankChunks.concatParts(inputs), inputs, output, ReduceOp.MEAN, gradientOptions);
  }

  @Override
  RoundContributionMetadata contribution() {
    if (gradientOptions == null || gradientOptions.weight == 0) {
      return gradientOptions == null
          ? RoundContributionMetadata.unweighted(0)
          : RoundContributionMetadata.NOTHING;
    }
    float[] largest = new float[1];
    timer.timeEncode(
        () -> largest[0] = chunkReducer.kernels.maxMagnitude(Tensor.concat(inputs.tensors)));
    // Half the range of fp32 leaves room for the residual.
    return largest[0] <= Math.min(Float.MAX_VALUE / 2, chunkReducer.codec.maxMagnitude())
        ? new RoundContributionMetadata(
            RoundContributionMetadata.Status.CONTRIBUTES,
            gradientOptions.weight,
            gradientOptions.weight,
            0)
        : RoundContributionMetadata.NOT_FINITE;
  }

  @Override
  long seed() {
    return gradientOptions == null ? super.seed() : gradientOptions.seed;
  }

  @Override
  public ResultSharing resultSharing() {
    return ResultSharing.PER_MEMBER;
  }

  @Override
  public List<ChunkRoute> routes(GroupTopology topology) {
    return inputs.routes(topology, ChunkRoute::allToOne);
  }

  @Override
  public long maxBytes(long chunk) {
    return chunkReducer.maxBytes(inputs.length(chunk));
  }

  @Override
  public void encode(long chunk, PagedFrame out) {
    List<Tensor> residuals = gradientOptions == null ? null : gradientOptions.residuals;
    Tensor residual =
        residuals == null ? null : inputs.view(residuals.get(inputs.rankOf(chunk)), chunk);
    encode(chunk, inputs.view(chunk), residual, out);
  }

  @Override
  public void merge(long chunk, List<Addend> addends, PagedFrame out) {
    CollectiveChunkCodec merger =
        gradientOptions == null ? chunkReducer : gradientOptions.siteReducer;
    timer.timeDecode(
        () ->
            merger.merge(
                op,
                gradientOptions != null,
                addends,
                inputs.length(chunk),
                roundingSeed(chunk, true),
                out));
  }

  @Override
  public void deliver(long chunk, List<Addend> addends) {
    timer.timeDecode(
        () ->
            chunkReducer.combine(op, gradientOptions != null, addends, inputs.view(output, chunk)));
  }
}
