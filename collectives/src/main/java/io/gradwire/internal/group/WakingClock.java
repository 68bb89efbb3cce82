package io.gradwire.internal.group;

/**
 * A clock that stands still while its thread does, so that no peer gets the blame for a pause here.
 * One thread at a time may use it.
 */
public final class WakingClock {
  private final long maxGapNs;
  private long lookedNs = System.nanoTime();
  private long nowNs;

  /** A longer gap between two looks means that the thread stood still. */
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
