package io.gradwire.transport.internal.relay;

import io.gradwire.transport.internal.CloseReason;
import java.net.InetSocketAddress;

/**
 * Determines where the sockets to one peer connect, directly or through a relay: first the
 * connection's own socket, and then its stripes.
 */
public interface SocketRoute {
  /** A relay ticket is this byte followed by 16 random bytes. It is valid for one socket. */
  int TICKET_MARK = 'T';

  int TICKET_BYTES = 17;

  /** Receives the destination of the next socket, or the reason why there is none. */
  interface Callback {
    /** The ticket and the relay's name are empty for a direct socket. */
    void connectTo(InetSocketAddress address, byte[] ticket, String relay);

    void fail(CloseReason closeReason, String reason);
  }

  void resolveNext(Callback callback);

  static SocketRoute direct(InetSocketAddress address) {
    return callback -> callback.connectTo(address, new byte[0], "");
  }
}
