package io.gradwire.server.internal.client;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.internal.call.RecentBatchWeights;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Compresses a gradient into one frame for each server, and holds the residuals between pushes.
 * Each {@link ServerTensorSession} has one.
 *
 * <p>In place of a reducer's entries, a checkpoint has {@code pushes/servers}, {@code
 * pushes/steps}, {@code pushes/weights}, and a compressor's entries under {@code pushes/I/} for
 * each server I. Under sync, one rank's file adds {@code server-residual/I}, the server's own
 * compressor checkpoint as a padded frame. Under ssp and async, {@code replica/changes} marks that
 * the residuals hold weight changes.
 */
public final class PushEncoder {
  private static final String SERVERS = "pushes/servers";
  public static final String STEPS = "pushes/steps";
  private static final String WEIGHTS = "pushes/weights";

  private final ServerTensorDescriptor descriptor;
  private final List<ServerShardRange> ranges;
  private final Kernels kernels;
  private final List<StatefulCodec> codecs;
  private final PartView nonFrozen;
  private final PartView gradients;
  private final PartView compressed;
  private final double clip;

  /**
   * Whether pushes are averaged by weight and the codec delays part of each gradient; see {@link
   * RecentBatchWeights#defersGradient}.
   */
  private final boolean delaysGradients;

  private RecentBatchWeights recentWeights = RecentBatchWeights.NONE;
  private long steps;
  private float scale;

  /** Under sync, the clipping limit is multiplied by the square root of {@code workers}. */
  PushEncoder(
      ServerTensorDescriptor descriptor,
      List<ServerShardRange> ranges,
      Kernels kernels,
      KernelChoice kernelChoice,
      int workers) {
    this.descriptor = descriptor;
    this.ranges = ranges;
    this.kernels = kernels;
    codecs =
        ranges.stream()
            .map(range -> ServerCodecs.open(descriptor.pushes(), range, kernelChoice))
            .toList();
    ServerShardRange whole = ServerShardRange.of(descriptor.layout(), 0, 1);
    nonFrozen = whole.nonFrozen();
    gradients = whole.gradients();
    compressed = PartView.of(descriptor.layout(), Layout.Kind.COMPRESSED);
    delaysGradients =
        descriptor.rule().kind() != UpdateRuleSpec.Kind.SUM
            && descriptor.consistency().isSync()
            && RecentBatchWeights.defersGradient(CodecSpec.parse(descriptor.pushes().toString()));
    clip =
        ServerCodecs.clipLimit(descriptor.pushes())
            * Math.sqrt(descriptor.consistency().isSync() ? workers : 1);
  }

  /**
   * Checks a gradient without changing any residual. If the result contributes, the caller must
   * next {@link #encode} each range.
   */
  RoundContributionMetadata prepare(@Nullable Tensor gradient, double weight) {
    BooleanSupplier mostlyResidual =
        () ->
            gradient != null
                && RecentBatchWeights.isMostlyResidual(
                    residualSquares(), compressed.view(gradient), kernels);
    double effectiveWeight =
        delaysGradients ? recentWeights.effectiveWeight(weight, mostlyResidual) : weight;
    if (weight == 0) {
      return new RoundContributionMetadata(
          RoundContributionMetadata.Status.NO_WEIGHT, 0, effectiveWeight, 0);
    } else if (gradient == null) {
      return RoundContributionMetadata.STALE;
    }
    kernels.useDeviceOf(gradient);
    // Check the whole gradient once, so that all ranges accept it or all reject it.
    float magnitude = kernels.maxMagnitude(nonFrozen.view(gradient));
    if (!(magnitude <= descriptor.rule().maxPushed())) {
      return RoundContributionMetadata.NOT_FINITE;
    }
    double norm = clip == 0 ? 0 : Math.sqrt(kernels.sumOfSquares(gradients.view(gradient)));
    scale = (float) (weight / effectiveWeight) * (norm > clip ? (float) (clip / norm) : 1);
    // Every codec can represent fp16's range, so smaller gradients need no second pass.
    if (scale * magnitude > HalfFloats.largest(DataType.FLOAT16) && !fitsCodecs(gradient)) {
      return RoundContributionMetadata.NOT_FINITE;
    }
    return new RoundContributionMetadata(
        RoundContributionMetadata.Status.CONTRIBUTES, weight, effectiveWeight, 0);
  }

  private boolean fitsCodecs(Tensor gradient) {
    StatefulCodec.StepParams step = new StatefulCodec.StepParams(steps, scale, 1, 0);
    try {
      for (int range = 0; range < codecs.size(); range++) {
        codecs.get(range).checkGradient(ranges.get(range).in(gradient), step);
      }
      return true;
    } catch (NonFiniteException e) {
      return false;
    }
  }

  /** Compresses one server's range. The frame is valid until the next call for that range. */
  Frame encode(int range, Tensor gradient) {
    return codecs.get(range).compress(ranges.get(range).in(gradient), steps, scale, 1);
  }

  /**
   * Advances the step count after a push has been applied, or after a round to which others
   * contributed.
   */
  void advanceStep(RoundContributionMetadata contribution) {
    steps++;
    if (delaysGradients
        && (contribution.contributes()
            || contribution.status() == RoundContributionMetadata.Status.NO_WEIGHT)) {
      recentWeights = recentWeights.append(contribution.weight());
    }
  }

  /** See {@link StatefulCodec#residualSumOfSquares}. */
  public double residualSquares() {
    return codecs.stream().mapToDouble(StatefulCodec::residualSumOfSquares).sum();
  }

  /** Discards the residuals, and continues the codec's warm-up from the given step. */
  public void restart(long step) {
    codecs.forEach(StatefulCodec::reset);
    recentWeights = RecentBatchWeights.NONE;
    steps = step;
  }

  private static String prefix(int range) {
    return "pushes/" + range + "/";
  }

  /**
   * Adds the residuals to a checkpoint as live views, so write the checkpoint before the next push.
   */
  public void save(CheckpointWriter out) {
    out.put(SERVERS, codecs.size()).put(STEPS, steps).put(WEIGHTS, recentWeights.encode());
    for (int i = 0; i < codecs.size(); i++) {
      String prefix = prefix(i);
      CheckpointWriter codecState = new CheckpointWriter(CodecCheckpointHeader.KIND);
      codecs.get(i).save(codecState);
      out.putAll(codecState, name -> prefix + name);
    }
  }

  /** Whether a checkpoint holds residuals that were saved with the same number of servers. */
  public boolean hasResidualsIn(CheckpointEntryReader in) {
    return in.has(SERVERS) && in.number(SERVERS) == codecs.size();
  }

  /** Throws a {@link CheckpointException} unless {@link #addSavedResiduals} would work. */
  public void requireCompatible(CheckpointEntryReader in) {
    IntStream.range(0, codecs.size())
        .forEach(i -> codecs.get(i).requireCompatible(in.withPrefix(prefix(i))));
    if (in.number(STEPS) < 0 || RecentBatchWeights.decode(in.bytes(WEIGHTS)).isEmpty()) {
      throw in.error("its push count or its saved weights are invalid; restore another checkpoint");
    }
  }

  /**
   * Adds {@code scale} times a worker's saved residuals, multiplied by the ratio of that worker's
   * usual weight to this one's.
   */
  public void addSavedResiduals(CheckpointEntryReader in, double scale) {
    RecentBatchWeights savedWeights = RecentBatchWeights.decode(in.bytes(WEIGHTS)).orElseThrow();
    recentWeights = recentWeights.median() == 0 ? savedWeights : recentWeights;
    float factor =
        (float)
            (savedWeights.median() == 0
                ? scale
                : scale * savedWeights.median() / recentWeights.median());
    IntStream.range(0, codecs.size())
        .forEach(i -> codecs.get(i).absorb(in.withPrefix(prefix(i)), factor));
  }

  void close() {
    codecs.forEach(StatefulCodec::close);
  }
}
