package io.gradwire.internal.group;

/** A clock that skips the time for which its thread was paused, so that a local pause never makes a peer time out. One thread at a time may use it. */
public final class WakingClock {
  private final long maxGapNs;
  private long lookedNs = System.nanoTime();
  private long nowNs;

  /** A gap between two readings counts as at most {@code maxGapNs}; the rest is taken to be a pause. */
  public WakingClock(long maxGapNs) {
    this.maxGapNs = maxGapNs;
  }

  public long nowNs() {
    long realNs = System.nanoTime();
    nowNs += Math.min(realNs - lookedNs, maxGapNs);
    lookedNs = realNs;
    return nowNs;
  }
}
