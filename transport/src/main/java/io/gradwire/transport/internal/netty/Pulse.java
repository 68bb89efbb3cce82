package io.gradwire.transport.internal.netty;

import java.time.Duration;

/**
 * Decides when to send a heartbeat, and when a peer has been silent for too long. It counts ticks
 * and not the time between them, so that a pause of this JVM is not blamed on the peer.
 */
final class Pulse {
  private static final long MAX_HEARTBEAT_MS = 1000;

  private final long timeoutMs;
  private long tickMs;
  private long heartbeatMs = Long.MAX_VALUE;
  private long silentMs;
  private long quietMs;

  Pulse(Duration timeout) {
    timeoutMs = timeout.toMillis();
    tickMs = Math.max(1, wantedHeartbeatMs() / 4);
  }

  /** How often this side asks to hear from the peer. */
  int wantedHeartbeatMs() {
    return (int) Math.max(1, Math.min(MAX_HEARTBEAT_MS, timeoutMs / 4));
  }

  /** Starts beating as often as the peer asks, since its timeout may not be ours. */
  void beatEvery(int millis) {
    heartbeatMs = millis;
    tickMs = Math.max(1, Math.min(tickMs, millis / 4));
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

  boolean isPeerSilent() {
    return silentMs >= timeoutMs;
  }
}
