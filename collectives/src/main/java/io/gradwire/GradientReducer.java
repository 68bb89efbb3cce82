package io.gradwire;

import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;

/**
 * Averages one model's gradients over the group, step after step, and holds the compressor's state
 * between steps. Each {@code reduce} is a collective call of its {@link Communicator}.
 */
public interface GradientReducer extends AutoCloseable {
  /** Reduces with a weight of 1. */
  default Round reduce(Tensor gradient) {
    return reduce(gradient, 1);
  }

  /**
   * Replaces the gradient by the weighted mean over the contributors, with the same bits on every
   * rank. A rank with weight 0, or with NaN or infinity in its gradient, is left out and keeps its
   * state, but gets the result. With no contributor the result is zero.
   *
   * <p>Under a lossy compression, a weight below the median of a rank's last five, 0 included,
   * scales its gradient down rather than the result up, so that a short batch does not amplify the
   * residuals.
   *
   * @param gradient the mean over this rank's examples; undefined after a {@link GradwireException}
   * @param weight the number of those examples
   * @throws IllegalArgumentException if the length is not the layout's or the weight is negative;
   *     nothing has been sent or changed
   * @throws NonFiniteException on every rank, when one has been left out for NaN or infinity 32
   *     times in a row
   */
  Round reduce(Tensor gradient, double weight);

  /** Frees the state. It involves no other rank. */
  @Override
  void close();
}
