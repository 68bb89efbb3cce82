package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;

/** The side that a connection takes in the handshake. */
sealed interface Opening {
  /** Speaks first. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  record Dialled(byte[] greeting, Connection.Listener listener) implements Opening {}

  /** Answers only a peer that has sent the magic word. */
  record Accepted(Transport.Acceptor acceptor) implements Opening {}
}
