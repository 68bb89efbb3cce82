package io.gradwire.transport.internal.runner;

/**
 * A clock that skips the time for which its thread was paused, so that a local pause never makes a
 * peer time out. One thread at a time may use it.
 */
public final class PauseAwareClock {
  private final long maxGapNs;
  private long lastReadNs = System.nanoTime();
  private long nowNs;

  /**
   * A gap between two readings counts as at most {@code maxGapNs}; the rest is taken to be a pause.
   */
  public PauseAwareClock(long maxGapNs) {
    this.maxGapNs = maxGapNs;
  }

  public long nowNs() {
    long realNs = System.nanoTime();
    nowNs += Math.min(realNs - lastReadNs, maxGapNs);
    lastReadNs = realNs;
    return nowNs;
  }
}
