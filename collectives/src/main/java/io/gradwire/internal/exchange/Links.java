package io.gradwire.internal.exchange;

/** What {@link Surveyor} needs from the network in order to measure the links. */
public interface Links {
  /** Whether this member wants the owners' shares to adapt to the links' bandwidths. */
  boolean areMeasured();

  long nowNs();

  /** Drops the transport's learned pacing rates, which would throttle the new traffic pattern that is about to start. */
  void forgetRates();
}
