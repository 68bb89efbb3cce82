package io.gradwire.transport.internal;

/** How a connection, or the attempt at one, came to its end. */
public enum Ending {
  /** The peer said goodbye. */
  GOODBYE,
  /** The stream broke off. The peer may be dead, or only the path. */
  BROKEN,
  /** Nothing came for the peer timeout. */
  SILENT,
  /** The peer's machine answered that nothing listens there. */
  REFUSED,
  /** The peer's machine did not answer. */
  UNREACHABLE,
  /** The peer has another job, protocol, secret or key, so trying again cannot help. */
  INCOMPATIBLE,
  /** One side's key is not on the other's allow-list, or not any more. */
  DENIED,
  /** The peer broke the protocol, or this worker failed or stopped waiting. */
  DROPPED
}
