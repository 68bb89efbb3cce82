package io.gradwire.internal.exchange;

/** What {@link BandwidthProber} needs from the network in order to measure the links. */
public interface LinkProbeHooks {
  /** Whether this member wants the owners' shares to adapt to the links' bandwidths. */
  boolean isMeasuringEnabled();

  long nowNs();

  /**
   * Drops the transport's learned pacing rates, which would throttle the new traffic pattern that
   * is about to start.
   */
  void resetPacing();
}
