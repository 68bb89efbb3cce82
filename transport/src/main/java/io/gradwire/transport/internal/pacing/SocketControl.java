package io.gradwire.transport.internal.pacing;

import org.jspecify.annotations.Nullable;

/**
 * The kernel's statistics and rate limit for one socket, as the {@link ConnectionPacer} uses them.
 */
public interface SocketControl {
  /** Returns null if the kernel reports no statistics, or the socket is closed. */
  @Nullable Stats readStats();

  /** Sets the maximum sending rate in bytes per nanosecond, or infinity for no limit. */
  void limitRate(double rate);

  /**
   * A snapshot of a socket's TCP statistics.
   *
   * @param delivered the total bytes that the peer has acknowledged, in or out of order
   * @param unsent the bytes in the socket that have not been transmitted yet
   * @param roundTripNs the minimum recent round-trip time
   */
  record Stats(long delivered, long unsent, long roundTripNs) {}
}
