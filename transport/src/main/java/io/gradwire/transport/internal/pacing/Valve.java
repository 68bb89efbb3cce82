package io.gradwire.transport.internal.pacing;

import org.jspecify.annotations.Nullable;

/** The system's side of one connection: what it has measured, and the limit that it enforces. */
public interface Valve {
  /** Null if the system does not tell, or the connection has ended. */
  @Nullable Reading read();

  /** Sets the most bytes a nanosecond that may leave; infinity for no limit. */
  void limit(double rate);

  /**
   * One look at a connection.
   *
   * @param delivered all bytes that the peer's system has acknowledged, in or out of order
   * @param unsent bytes that wait in the socket for their first transmission
   * @param roundTripNs the shortest round trip of late
   */
  record Reading(long delivered, long unsent, long roundTripNs) {}
}
