package io.gradwire.transport.internal.netty;

import java.io.IOException;

/** Thrown during a handshake when the peer belongs to another job or uses another protocol. */
final class IncompatiblePeerException extends IOException {
  IncompatiblePeerException(String message) {
    super(message);
  }
}
