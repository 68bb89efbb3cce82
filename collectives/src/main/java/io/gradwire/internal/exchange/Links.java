package io.gradwire.internal.exchange;

/** What a member needs of its network to measure it. */
public interface Links {
  /** Whether this member wants the owners' shares to follow the links. */
  boolean areMeasured();

  long nowNs();

  /** The traffic is about to take other paths, so rates learned so far must not hold it back. */
  void forgetRates();
}
