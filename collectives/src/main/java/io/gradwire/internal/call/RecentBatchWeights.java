package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.composite.CustomSpec;
import io.gradwire.compress.internal.codec.composite.LowRankSpec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.wire.WireReader;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * A rank's weights in its last rounds, from which a reducer derives the effective weight of its
 * next frame. The rank multiplies its gradient by weight / effective weight. The mean multiplies
 * its frame by effective weight / the sum of all effective weights.
 *
 * <p>If a frame is mostly this step's gradient, its effective weight is this step's weight, which
 * gives the plain weighted mean. A frame that is mostly residual stands for many steps, so its
 * effective weight is the mean of the recent weights and this one. The ratio is then 1 on average,
 * so varying weights neither shorten the steps nor amplify or drop what the residual holds.
 *
 * @param values the weights, oldest first
 */
public record RecentBatchWeights(List<Double> values) {
  public static final RecentBatchWeights NONE = new RecentBatchWeights(List.of());

  private static final int MAX_HISTORY = 5;

  /** Whether a codec keeps back part of each gradient for later steps, beyond a rounding error. */
  public static boolean defersGradient(CodecSpec spec) {
    if (spec instanceof PerLayerSpec perLayer) {
      return defersGradient(perLayer.base())
          || perLayer.rules().stream().anyMatch(rule -> defersGradient(rule.spec()));
    }
    return spec instanceof SparseSpec sparse
        ? sparse.density() < 1
        : spec instanceof LowRankSpec
            || (spec instanceof CustomSpec && Boolean.parseBoolean(spec.options().get("feedback")));
  }

  /**
   * Returns the effective weight for this step's weight, under a codec that {@link
   * #defersGradient}.
   *
   * @param mostlyResidual whether the residual is at least as large as the gradient. It is not
   *     evaluated while the weights are constant, nor at weight 0.
   */
  public double effectiveWeight(double weight, BooleanSupplier mostlyResidual) {
    double[] weights =
        Stream.concat(values.stream(), Stream.of(weight)).mapToDouble(w -> w).toArray();
    Arrays.sort(weights);
    double median = weights[weights.length / 2];
    // A single outlier among equal weights, such as an epoch's last batch, must not affect later
    // steps.
    double effective =
        Arrays.stream(weights).filter(each -> each != median).count() <= 1
            ? Math.max(weight, median)
            : Math.min(
                RoundContributionMetadata.MAX_WEIGHT,
                Arrays.stream(weights).sum() / weights.length);
    return effective == weight || weight == 0 || mostlyResidual.getAsBoolean() ? effective : weight;
  }

  /**
   * Whether a residual with this squared norm is at least as large as the gradient's compressed
   * parts.
   */
  public static boolean isMostlyResidual(
      double residualSquares, Tensor compressed, Kernels kernels) {
    kernels.useDeviceOf(compressed);
    return residualSquares >= kernels.sumOfSquares(compressed);
  }

  /** Returns the median of the recent weights, or 0 if there are none. */
  public double median() {
    return values.stream().sorted().skip(values.size() / 2).findFirst().orElse(0.0);
  }

  public RecentBatchWeights append(double weight) {
    int dropped = values.size() == MAX_HISTORY ? 1 : 0;
    return new RecentBatchWeights(
        Stream.concat(values.stream().skip(dropped), Stream.of(weight)).toList());
  }

  public byte[] encode() {
    return WireReader.encode(out -> values.forEach(out::writeDoubleLE));
  }

  /** The inverse of {@link #encode}. Returns empty if the bytes are invalid. */
  public static Optional<RecentBatchWeights> decode(byte[] bytes) {
    WireReader in = WireReader.of(bytes);
    List<Double> values =
        Stream.generate(() -> Double.longBitsToDouble(in.readLong()))
            .limit(Math.min(MAX_HISTORY, bytes.length / Double.BYTES))
            .toList();
    boolean valid =
        bytes.length == values.size() * Double.BYTES
            && values.stream()
                .allMatch(weight -> weight >= 0 && weight <= RoundContributionMetadata.MAX_WEIGHT);
    return valid ? Optional.of(new RecentBatchWeights(values)) : Optional.empty();
  }
}
