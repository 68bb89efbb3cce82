package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LowRankSpec;
import io.gradwire.compress.internal.codec.PluggedSpec;
import io.gradwire.compress.internal.codec.RuledSpec;
import io.gradwire.compress.internal.codec.SparseSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.Cargo;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.wire.Fields;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * A rank's weights in its last rounds, from which a reducer derives the effective weight of its next frame. The rank multiplies its gradient by weight / effective weight. The mean multiplies its frame by effective weight / the sum of all effective weights.
 * <p>If a frame is mostly this step's gradient, its effective weight is this step's weight, which gives the plain weighted mean. A frame that is mostly residual stands for many steps, so its effective weight is the mean of the recent weights and this one. The ratio is then 1 on average, so varying weights neither shorten the steps nor amplify or drop what the residual holds.
 * @param recent the weights, oldest first
 */
public record Share(List<Double> recent) {
  public static final Share NONE = new Share(List.of());

  private static final int REMEMBERED = 5;

  /** Whether a codec keeps back part of each gradient for later steps, beyond a rounding error. */
  public static boolean defers(CodecSpec spec) {
    if (spec instanceof RuledSpec ruled) {
      return defers(ruled.base()) || ruled.rules().stream().anyMatch(rule -> defers(rule.spec()));
    }
    return spec instanceof SparseSpec sparse
        ? sparse.density() < 1
        : spec instanceof LowRankSpec
            || (spec instanceof PluggedSpec
                && Boolean.parseBoolean(spec.options().get("feedback")));
  }

  /**
   * Returns the effective weight for this step's weight, under a codec that {@link #defers}.
   * @param mostlyResidual whether the residual is at least as large as the gradient. It is not evaluated while the weights are constant, nor at weight 0.
   */
  public double of(double weight, BooleanSupplier mostlyResidual) {
    double[] weights =
        Stream.concat(recent.stream(), Stream.of(weight)).mapToDouble(w -> w).toArray();
    Arrays.sort(weights);
    double median = weights[weights.length / 2];
    // A single outlier among equal weights, such as an epoch's last batch, must not affect later
    // steps.
    double share =
        Arrays.stream(weights).filter(each -> each != median).count() <= 1
            ? Math.max(weight, median)
            : Math.min(Offer.MAX_WEIGHT, Arrays.stream(weights).sum() / weights.length);
    return share == weight || weight == 0 || mostlyResidual.getAsBoolean() ? share : weight;
  }

  /**
   * Whether a residual with this squared norm is at least as large as the gradient's compressed
   * parts.
   */
  public static boolean isMostlyResidual(
      double residualSquares, Tensor compressed, Kernels kernels) {
    kernels.follow(compressed);
    return residualSquares >= kernels.sumOfSquares(compressed);
  }

  /** Returns the median of the recent weights, or 0 if there are none. */
  public double usual() {
    return recent.stream().sorted().skip(recent.size() / 2).findFirst().orElse(0.0);
  }

  public Share after(double weight) {
    int forgotten = recent.size() == REMEMBERED ? 1 : 0;
    return new Share(Stream.concat(recent.stream().skip(forgotten), Stream.of(weight)).toList());
  }

  public byte[] encode() {
    return Fields.encode(out -> recent.forEach(out::writeDoubleLE));
  }

  /** The inverse of {@link #encode}. Returns empty if the bytes are invalid. */
  public static Optional<Share> decode(byte[] bytes) {
    Fields in = Fields.of(bytes);
    List<Double> recent =
        Stream.generate(() -> Double.longBitsToDouble(in.i64()))
            .limit(Math.min(REMEMBERED, bytes.length / Double.BYTES))
            .toList();
    boolean valid =
        bytes.length == recent.size() * Double.BYTES
            && recent.stream().allMatch(weight -> weight >= 0 && weight <= Offer.MAX_WEIGHT);
    return valid ? Optional.of(new Share(recent)) : Optional.empty();
  }

  /** Returns the divisor of a round's mean. It includes the effective weight of a rank whose weight has only just dropped to 0. */
  static double divisor(List<Offer> offers) {
    double total = 0;
    for (Offer offer : offers) {
      total += offer.share();
    }
    return total;
  }

  /** Returns the coefficients of the contributors' addends in the mean. */
  public static Weights weights(List<Offer> offers) {
    return Weights.mean(
        offers.stream().filter(Offer::contributes).mapToDouble(Offer::share).toArray(),
        divisor(offers));
  }

  static double total(List<Cargo.Term> terms) {
    double total = 0;
    for (Cargo.Term term : terms) {
      total += term.share();
    }
    return total;
  }

  static int count(List<Cargo.Term> terms) {
    return terms.stream().mapToInt(Cargo.Term::count).sum();
  }

  /** Returns the coefficients for addends that are each already the mean of their contributors. */
  static Weights mean(List<Cargo.Term> terms, double divisor) {
    return Weights.mean(terms.stream().mapToDouble(Cargo.Term::share).toArray(), divisor);
  }

  static List<Frame> frames(List<Cargo.Term> terms) {
    return terms.stream().map(Cargo.Term::frame).toList();
  }

  /** Throws unless the weight is a valid number of examples. */
  public static void requireWeight(double weight) {
    if (weight != 0 && !(weight >= 1 / Offer.MAX_WEIGHT && weight <= Offer.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "the weight is " + weight + "; pass the number of examples: 0, or from 1e-30 to 1e30");
    }
  }
}
