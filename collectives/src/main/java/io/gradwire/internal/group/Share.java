package io.gradwire.internal.group;

import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.Offer;
import java.util.List;

/**
 * What a rank counts for in a lossy reducer's mean.
 *
 * <p>A frame carries residuals from earlier batches. Dividing it by a short batch's small total
 * would amplify them. So a rank's share is its recent weight: a smaller batch scales the fresh
 * gradient down, and leaves the residual's factor alone. With steady weights, share and weight are
 * equal, and after a lasting drop the share follows by a tenth a round.
 *
 * @param weight the rank's weight in the last round
 */
record Share(double weight, double value) {
  static final Share NONE = new Share(0, 0);

  private static final double DECAY = 0.9;

  Share next(double newWeight) {
    return new Share(newWeight, Math.max(Math.max(newWeight, weight), DECAY * value));
  }

  /** The factors for the contributors' terms. Idle ranks still count in the divisor. */
  static Weights weights(List<Offer> offers) {
    double total = 0;
    for (Offer offer : offers) {
      total += offer.share();
    }
    return Weights.mean(
        offers.stream().filter(Offer::contributes).mapToDouble(Offer::share).toArray(), total);
  }
}
