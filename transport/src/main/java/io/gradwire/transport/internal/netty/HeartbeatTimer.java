package io.gradwire.transport.internal.netty;

import java.time.Duration;

/**
 * Decides when a connection sends a heartbeat, and when its peer has been silent for too long. It
 * counts ticks, not elapsed time, so that a pause of this JVM is not blamed on the peer.
 */
final class HeartbeatTimer {
  private static final long MAX_HEARTBEAT_MS = 1000;

  private final long timeoutMs;
  private final long tickMs;
  private final long heartbeatMs;
  private long sinceReceivedMs;
  private long sinceSentMs;

  /**
   * Heartbeats are sent at the interval that the peer requested, since its timeout may differ from
   * ours.
   */
  HeartbeatTimer(Duration timeout, int heartbeatMs) {
    timeoutMs = timeout.toMillis();
    this.heartbeatMs = heartbeatMs;
    tickMs = Math.max(1, Math.min(wantedHeartbeatMs(timeout), heartbeatMs) / 4);
    sinceReceivedMs = -tickMs;
  }

  /** Returns the heartbeat interval that a side with this timeout requests from its peer. */
  static int wantedHeartbeatMs(Duration timeout) {
    return (int) Math.max(1, Math.min(MAX_HEARTBEAT_MS, timeout.toMillis() / 4));
  }

  long tickMs() {
    return tickMs;
  }

  void tick() {
    sinceReceivedMs += tickMs;
    sinceSentMs += tickMs;
  }

  void onReceived() {
    sinceReceivedMs = -tickMs;
  }

  void onSent() {
    sinceSentMs = 0;
  }

  boolean isHeartbeatDue() {
    return sinceSentMs >= heartbeatMs;
  }

  boolean isPeerStalled() {
    return sinceReceivedMs >= timeoutMs / 2;
  }

  /** Returns whether an expected message is overdue although the peer is otherwise responsive. */
  boolean isOverdue(long outstandingMs) {
    return outstandingMs > 3 * timeoutMs / 4 && !isPeerStalled();
  }

  boolean isPeerSilent() {
    return sinceReceivedMs >= timeoutMs;
  }
}
