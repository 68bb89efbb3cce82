package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.Cargo;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.wire.Fields;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * What a rank counts for in a lossy reducer's mean.
 *
 * <p>A frame carries residuals from earlier batches, and dividing it by a short batch's small total
 * would amplify them. So a rank's share is at least its usual weight, the median of its last few: a
 * smaller batch scales the fresh gradient down, and leaves the residual's factor alone. With steady
 * weights, share and weight are equal. A median forgets an outlier at once, and follows a lasting
 * change within three rounds.
 *
 * @param recent the rank's weights in its last rounds, oldest first
 */
public record Share(List<Double> recent) {
  public static final Share NONE = new Share(List.of());

  private static final int REMEMBERED = 5;

  /** The share that goes with this weight. */
  public double of(double weight) {
    return Math.max(
        weight, recent.stream().sorted().skip(recent.size() / 2).findFirst().orElse(0.0));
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
