package io.gradwire.transport.internal.pacing;

/** Measures how fast a connection's send queue drains, and sizes the queue to a fixed delay instead of a fixed number of bytes. That delay is how long a small message waits behind a large transfer. */
public final class Drain {
  /** Long enough to keep the link busy while the sending thread waits for a CPU. */
  private static final double QUEUE_NS = 25e6;

  private static final long SAMPLE_NS = 100_000_000;
  private static final long SAMPLE_BYTES = 4 << 20;
  private static final int MIN_BYTES = 32 * 1024;
  private static final int MAX_BYTES = 8 << 20;

  private long waiting;
  private long sinceNs;
  private long bytes;
  private long busyNs;
  private long sampledBytes;
  private long sampledNs;
  private int latest = MAX_BYTES;
  private int queueBytes = 512 * 1024;

  public void add(long nowNs, int count) {
    sinceNs = waiting == 0 ? nowNs : sinceNs;
    waiting += count;
  }

  /** Counts bytes that have left the queue, and returns whether {@link #queueBytes} has changed. */
  public boolean remove(long nowNs, int count) {
    busyNs = busyNs(nowNs);
    sinceNs = nowNs;
    waiting -= count;
    bytes += count;
    if (busyNs - sampledNs < SAMPLE_NS && bytes - sampledBytes < SAMPLE_BYTES) {
      return false;
    }
    double rate = (double) (bytes - sampledBytes) / (double) Math.max(1, busyNs - sampledNs);
    sampledBytes = bytes;
    sampledNs = busyNs;
    int before = queueBytes;
    int sample = (int) Math.max(MIN_BYTES, Math.min(MAX_BYTES, rate * QUEUE_NS));
    // The kernel accepts the start of a burst at once, so ignore a single high sample.
    queueBytes = Math.min(sample, latest);
    latest = sample;
    return queueBytes != before;
  }

  /** Returns how many bytes drain within the target delay. */
  public int queueBytes() {
    return queueBytes;
  }

  /** Returns the drain rate in bytes per nanosecond. */
  double rate() {
    return queueBytes / QUEUE_NS;
  }

  public long waiting() {
    return waiting;
  }

  /** Returns the total bytes that have left the queue. */
  public long bytes() {
    return bytes;
  }

  /** Returns the total time for which the queue was not empty. */
  public long busyNs(long nowNs) {
    return busyNs + (waiting > 0 ? nowNs - sinceNs : 0);
  }
}
