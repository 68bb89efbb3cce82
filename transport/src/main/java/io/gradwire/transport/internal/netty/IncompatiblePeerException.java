package io.gradwire.transport.internal.netty;

import java.io.IOException;

/** The other side belongs to another job, or speaks another protocol. */
final class IncompatiblePeerException extends IOException {
  IncompatiblePeerException(String message) {
    super(message);
  }
}
