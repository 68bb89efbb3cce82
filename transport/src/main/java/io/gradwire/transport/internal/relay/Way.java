package io.gradwire.transport.internal.relay;

import io.gradwire.transport.internal.Ending;
import java.net.InetSocketAddress;

/** How sockets to one peer are opened: the first of a connection, and then its stripes. */
public interface Way {
  /** A ticket is this mark and 16 random bytes. It is good for one socket. */
  int TICKET_MARK = 'T';

  int TICKET_BYTES = 17;

  /** Hears where the next socket goes. */
  interface Traveller {
    /** The ticket and the relay's name are empty for a direct socket. */
    void go(InetSocketAddress address, byte[] ticket, String relay);

    void stay(Ending ending, String reason);
  }

  void next(Traveller traveller);

  static Way direct(InetSocketAddress address) {
    return traveller -> traveller.go(address, new byte[0], "");
  }
}
