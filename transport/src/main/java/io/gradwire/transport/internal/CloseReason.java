package io.gradwire.transport.internal;

/** Why a connection closed, or why an attempt to connect failed. */
public enum CloseReason {
  /** The peer closed the connection gracefully. */
  GOODBYE,
  /** The socket broke. Either the peer or the network path may have failed. */
  BROKEN,
  /** The peer sent nothing for the peer timeout. */
  SILENT,
  /** The peer's machine answered that nothing listens on the port. */
  REFUSED,
  /** The peer's machine did not answer. */
  UNREACHABLE,
  /** The peer has a different job, protocol, secret or key, so retrying cannot help. */
  INCOMPATIBLE,
  /** One side's key is not on the other's allow-list, or was removed from it. */
  DENIED,
  /** The peer violated the protocol, or this worker failed or stopped waiting. */
  DROPPED
}
