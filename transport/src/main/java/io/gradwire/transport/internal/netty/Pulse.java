package io.gradwire.transport.internal.netty;

import java.time.Duration;

/**
 * Decides when to send a heartbeat, and when a peer has been silent for too long. It counts ticks
 * and not the time between them, so that a pause of this JVM is not blamed on the peer.
 */
final class Pulse {
  private static final long MAX_HEARTBEAT_MS = 1000;

  private final long timeoutMs;
  private final long tickMs;
  private final long heartbeatMs;
  private long silentMs;
  private long quietMs;

  /** It beats as often as the peer asks, since that one's timeout may not be ours. */
  Pulse(Duration timeout, int heartbeatMs) {
    timeoutMs = timeout.toMillis();
    this.heartbeatMs = heartbeatMs;
    tickMs = Math.max(1, Math.min(wantedHeartbeatMs(timeout), heartbeatMs) / 4);
    silentMs = -tickMs;
  }

  /** How often a side with this timeout asks to hear from the peer. */
  static int wantedHeartbeatMs(Duration timeout) {
    return (int) Math.max(1, Math.min(MAX_HEARTBEAT_MS, timeout.toMillis() / 4));
  }

  long tickMs() {
    return tickMs;
  }

  void tick() {
    silentMs += tickMs;
    quietMs += tickMs;
  }

  void heard() {
    silentMs = -tickMs;
  }

  void spoke() {
    quietMs = 0;
  }

  boolean isHeartbeatDue() {
    return quietMs >= heartbeatMs;
  }

  boolean isPeerStalled() {
    return silentMs >= timeoutMs / 2;
  }

  /** Whether a message has been owed for too long by a peer that is heard otherwise. */
  boolean isOverdue(long owedMs) {
    return owedMs > 3 * timeoutMs / 4 && !isPeerStalled();
  }

  boolean isPeerSilent() {
    return silentMs >= timeoutMs;
  }
}
