package io.gradwire.internal.wire;

/**
 * Decides when to dial again: at once after the first failure, and then after pauses that double up
 * to half a second.
 */
public final class RedialBackoff {
  private static final long FIRST_PAUSE_NS = 20_000_000;
  private static final long MAX_PAUSE_NS = 500_000_000;

  private long pauseNs;
  private long dueNs = Long.MIN_VALUE;

  public void recordFailure(long nowNs) {
    dueNs = nowNs + pauseNs;
    pauseNs = Math.min(MAX_PAUSE_NS, Math.max(FIRST_PAUSE_NS, 2 * pauseNs));
  }

  public void reset() {
    pauseNs = 0;
  }

  public boolean isDue(long nowNs) {
    return nowNs >= dueNs;
  }
}
