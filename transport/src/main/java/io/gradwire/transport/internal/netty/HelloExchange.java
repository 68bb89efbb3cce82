package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBuf;
import java.io.IOException;

/**
 * The handshake callback for the first socket of a dialled connection: it sends the HELLO frame,
 * checks the reply and creates the connection.
 */
record HelloExchange(
    TransportContext transport,
    SocketRoute route,
    ExpectedPeer expectedPeer,
    Hello localHello,
    Connection.Listener listener)
    implements ClientHandshake.Callback {
  @Override
  public ByteBuf firstFrame() {
    return localHello.write(transport.allocate(Hello.MAX_BYTES));
  }

  /**
   * The job names must match, unless the peer is a relay or either name is empty (a status client,
   * or a listener for any job).
   */
  @Override
  public void onReply(HandshakeHandler handshake, SocketFrameType type, ByteBuf body)
      throws IOException {
    Hello peerHello = Hello.read(body);
    if (!peerHello.job().equals(localHello.job())
        && !localHello.job().isEmpty()
        && !peerHello.job().isEmpty()
        && expectedPeer.role() != PeerRole.RELAY) {
      throw new IncompatiblePeerException(
          peerHello.describeJobMismatch(localHello.job(), PeerRole.WORKER));
    }
    handshake.becomeConnection(
        localHello,
        peerHello,
        route,
        expectedPeer.role() == PeerRole.WORKER ? null : expectedPeer.role(),
        connection -> {
          listener.opened(connection);
          return listener;
        });
  }

  @Override
  public void onFailure(CloseReason closeReason, String reason) {
    listener.closed(closeReason, reason);
  }
}
