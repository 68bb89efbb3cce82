package io.gradwire.experiments.simulation.world;

/**
 * The faults that the simulation can inject. A <i>service</i> is the coordinator or a parameter
 * server; the other faults hit a worker or its connections.
 */
public enum SimFault {
  /** A worker dies within its next few messages. */
  CRASH,
  /** A worker's machine disappears without closing its connections. */
  VANISH,
  FREEZE,
  /** A worker hands over its residuals and leaves. */
  LEAVE,
  /** A worker closes while the others train. */
  CLOSE,
  /** Connections are reset. */
  CUT,
  /** The path to a service delays its bytes for less than half the peer timeout. */
  LAG,
  /** A connection silently stops carrying bytes. */
  BLACK_HOLE,
  /** The machines split into two sides. */
  PARTITION,
  /** A worker is cut off from some machines, in one direction or both. */
  UNREACHABLE,
  /** A service dies within its next few messages and writes, and is restarted. */
  SERVICE_CRASH,
  /** A service's machine dies, which leaves its connections open, and is restarted. */
  SERVICE_VANISH,
  SERVICE_FREEZE,
  /** A service never comes back. */
  SERVICE_LOST,
  /** A service comes back with an empty disk. */
  SERVICE_AMNESIA
}
