package io.gradwire.transport.internal;

import java.io.IOException;

/** The other side belongs to another job, or speaks another protocol. */
public final class IncompatiblePeerException extends IOException {
  public IncompatiblePeerException(String message) {
    super(message);
  }
}
