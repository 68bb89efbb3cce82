package io.gradwire.transport.internal.pacing;

/**
 * Measures how fast a connection's send queue drains, and sizes the queue to a fixed delay instead
 * of a fixed number of bytes. That delay is how long a small message waits behind a large transfer.
 */
public final class SendQueueSizer {
  /** Long enough to keep the link busy while the sending thread waits for a CPU. */
  private static final double TARGET_DELAY_NS = 25e6;

  private static final long SAMPLE_NS = 100_000_000;
  private static final long SAMPLE_BYTES = 4 << 20;
  private static final int MIN_BYTES = 32 * 1024;
  private static final int MAX_BYTES = 8 << 20;

  private long waitingBytes;
  private long sinceNs;
  private long totalBytes;
  private long busyNs;
  private long sampledBytes;
  private long sampledNs;
  private int previousSample = MAX_BYTES;
  private int targetQueueBytes = 512 * 1024;

  public void add(long nowNs, int count) {
    sinceNs = waitingBytes == 0 ? nowNs : sinceNs;
    waitingBytes += count;
  }

  /**
   * Counts bytes that have left the queue, and returns whether {@link #targetQueueBytes} has
   * changed.
   */
  public boolean remove(long nowNs, int count) {
    busyNs = busyNs(nowNs);
    sinceNs = nowNs;
    waitingBytes -= count;
    totalBytes += count;
    if (busyNs - sampledNs < SAMPLE_NS && totalBytes - sampledBytes < SAMPLE_BYTES) {
      return false;
    }
    double rate = (double) (totalBytes - sampledBytes) / (double) Math.max(1, busyNs - sampledNs);
    sampledBytes = totalBytes;
    sampledNs = busyNs;
    int before = targetQueueBytes;
    int sample = (int) Math.max(MIN_BYTES, Math.min(MAX_BYTES, rate * TARGET_DELAY_NS));
    // The kernel accepts the start of a burst at once, so ignore a single high sample.
    targetQueueBytes = Math.min(sample, previousSample);
    previousSample = sample;
    return targetQueueBytes != before;
  }

  /** Returns how many bytes drain within the target delay. */
  public int targetQueueBytes() {
    return targetQueueBytes;
  }

  /** Returns the drain rate in bytes per nanosecond. */
  double rate() {
    return targetQueueBytes / TARGET_DELAY_NS;
  }

  public long waitingBytes() {
    return waitingBytes;
  }

  /** Returns the total bytes that have left the queue. */
  public long totalBytes() {
    return totalBytes;
  }

  /** Returns the total time for which the queue was not empty. */
  public long busyNs(long nowNs) {
    return busyNs + (waitingBytes > 0 ? nowNs - sinceNs : 0);
  }
}
