package io.gradwire.compress.internal.kernel;

/**
 * The rule that adds a gradient to the momentum buffer u and the residual v. With g the gradient
 * times {@code scale} and m the momentum:
 *
 * <pre>
 * plain:     u = m*u + g;    v += u
 * Nesterov:  u = m*(u + g);  v += u + g
 * no u:                      v += g
 * </pre>
 */
public record MomentumUpdate(float scale, float momentum, boolean nesterov) {
  /** The new u, from the old one and the scaled gradient. */
  public float velocity(float u, float g) {
    return nesterov ? momentum * (u + g) : momentum * u + g;
  }

  /**
   * The new v, from the old one, the new u and the scaled gradient. It adds in the same order as
   * the authors of Deep Gradient Compression.
   */
  public float residual(float v, float u, float g) {
    return nesterov ? v + u + g : v + u;
  }
}
