package io.gradwire.training.adapter;

import org.jspecify.annotations.Nullable;

/**
 * What local updates must know about a worker's optimizer in order to derive their settings.
 * Immutable.
 */
public final class OptimizerTraits {
  /** For an optimizer that is not known. It gets cautious settings, which suit any optimizer. */
  public static final OptimizerTraits UNKNOWN = sgd(0);

  private final boolean adaptive;
  private final double momentum;

  private OptimizerTraits(boolean adaptive, double momentum) {
    if (!(momentum >= 0 && momentum < 1)) {
      throw new IllegalArgumentException(
          "the momentum is " + momentum + "; it must be at least 0 and below 1");
    }
    this.adaptive = adaptive;
    this.momentum = momentum;
  }

  /** An optimizer whose step is proportional to the gradient, with this momentum or 0. */
  public static OptimizerTraits sgd(double momentum) {
    return new OptimizerTraits(false, momentum);
  }

  /**
   * An optimizer that divides its step by the size of recent gradients, such as Adam or RMSProp.
   *
   * @param momentum Adam's beta1, or 0 for an optimizer without momentum
   */
  public static OptimizerTraits adaptive(double momentum) {
    return new OptimizerTraits(true, momentum);
  }

  /**
   * The traits that hold for both of two optimizers, for a model whose layers use different ones.
   */
  public OptimizerTraits commonWith(OptimizerTraits other) {
    return new OptimizerTraits(adaptive && other.adaptive, Math.min(momentum, other.momentum));
  }

  public boolean isAdaptive() {
    return adaptive;
  }

  public double momentum() {
    return momentum;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof OptimizerTraits traits
        && adaptive == traits.adaptive
        && Double.compare(momentum, traits.momentum) == 0;
  }

  @Override
  public int hashCode() {
    return 31 * Double.hashCode(momentum) + Boolean.hashCode(adaptive);
  }

  @Override
  public String toString() {
    return (adaptive ? "an adaptive optimizer" : "SGD") + " with momentum " + (float) momentum;
  }
}
