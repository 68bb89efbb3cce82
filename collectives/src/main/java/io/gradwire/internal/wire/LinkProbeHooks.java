package io.gradwire.internal.wire;

/** The part of a {@link ProtocolEnvironment} that rounds use to measure the links. */
public interface LinkProbeHooks {
  /**
   * Returns the time on a clock that stops while this worker is frozen, so that its own pause does
   * not time out a peer.
   */
  long nowNs();

  /**
   * Whether this worker wants the owners' shares of a dense exchange to adapt to the links'
   * bandwidths.
   */
  default boolean measuresLinks() {
    return false;
  }

  /**
   * Drops the learned pacing rates, which would throttle the new traffic pattern that is about to
   * start.
   */
  default void resetPacing() {}
}
