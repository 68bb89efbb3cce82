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
 * What a rank's frame counts for in a reducer's mean. The rank multiplies its gradient by weight
 * over share, and the mean multiplies its frame by share over the sum of all shares.
 *
 * <p>A frame that is mostly this step's gradient has this step's weight as its share, which gives
 * the plain weighted mean. A frame that is mostly residual stands for many steps, so its share is
 * the mean of their weights and this one. Weight over share is then 1 on average: varying weights
 * neither shorten the steps, nor amplify or drop what the residual holds.
 *
 * @param recent the rank's weights in its last rounds, oldest first
 */
public record Share(List<Double> recent) {
  public static final Share NONE = new Share(List.of());

  private static final int REMEMBERED = 5;

  /** Whether a codec leaves part of each gradient for later steps, beyond a rounding error. */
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
   * The share that goes with this weight, under a codec that {@link #defers}.
   *
   * @param mostlyResidual whether the residual is at least as large as the gradient. It is not
   *     asked while weights are steady, nor at weight 0.
   */
  public double of(double weight, BooleanSupplier mostlyResidual) {
    double[] weights =
        Stream.concat(recent.stream(), Stream.of(weight)).mapToDouble(w -> w).toArray();
    Arrays.sort(weights);
    double median = weights[weights.length / 2];
    // One odd weight among equal ones, such as an epoch's last batch, must leave no trace.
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

  /** The median of the recent weights, or 0. */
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

  /** Empty if the bytes are not those of a share. */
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

  /** The divisor of a round's mean. A rank that has just gone idle is in it. */
  static double divisor(List<Offer> offers) {
    double total = 0;
    for (Offer offer : offers) {
      total += offer.share();
    }
    return total;
  }

  /** The factors for the contributors' terms. */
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

  /** The factors for terms that are each the mean of their contributors. */
  static Weights mean(List<Cargo.Term> terms, double divisor) {
    return Weights.mean(terms.stream().mapToDouble(Cargo.Term::share).toArray(), divisor);
  }

  static List<Frame> frames(List<Cargo.Term> terms) {
    return terms.stream().map(Cargo.Term::frame).toList();
  }

  /** Refuses a weight that is no number of examples. */
  public static void requireWeight(double weight) {
    if (weight != 0 && !(weight >= 1 / Offer.MAX_WEIGHT && weight <= Offer.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "the weight is " + weight + "; pass the number of examples: 0, or from 1e-30 to 1e30");
    }
  }
}
