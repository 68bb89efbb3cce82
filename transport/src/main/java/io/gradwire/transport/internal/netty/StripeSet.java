package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.net.ProtocolException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The additional sockets (stripes) of one connection. Only the dialling side opens them, since the
 * other side may be unable to dial back. They last as long as the connection, and losing one ends
 * it.
 */
final class StripeSet {
  private static final Logger LOG = LoggerFactory.getLogger(StripeSet.class);

  private final TransportContext transport;
  private final ChannelConnection connection;
  private final @Nullable SocketRoute route;
  private final long token;

  private final List<SocketReader> openStripes = new ArrayList<>();
  private int maxStripes;
  private int dialling;

  /** The route is null on the accepting side. */
  StripeSet(
      TransportContext transport,
      ChannelConnection connection,
      @Nullable SocketRoute route,
      long token,
      int maxStripes) {
    this.transport = transport;
    this.connection = connection;
    this.route = route;
    this.token = token;
    this.maxStripes = maxStripes;
  }

  /** Returns the preamble and first frame that each side sends on a new stripe. */
  static ByteBuf firstFrame(TransportContext transport, long token) {
    return Hello.writePreamble(transport.allocate(Long.SIZE), SocketFrameType.STRIPE, Long.BYTES)
        .writeLongLE(token);
  }

  List<SocketReader> openStripes() {
    return openStripes;
  }

  int maxStripes() {
    return maxStripes;
  }

  /**
   * Dials stripes until there are {@code count}. Returns false on the accepting side, which must
   * ask the peer to dial.
   */
  boolean growTo(int count) {
    SocketRoute dialRoute = route;
    while (dialRoute != null && openStripes.size() + dialling < Math.min(count, maxStripes)) {
      dialling++;
      transport.connector.open(
          dialRoute, ExpectedPeer.worker(connection.key()), new StripeRequest());
    }
    return dialRoute != null;
  }

  private final class StripeRequest implements ClientHandshake.Callback {
    @Override
    public ByteBuf firstFrame() {
      return StripeSet.firstFrame(transport, token);
    }

    @Override
    public void onReply(HandshakeHandler handshake, SocketFrameType type, ByteBuf body)
        throws IOException {
      if (type != SocketFrameType.STRIPE || openStripes.size() >= maxStripes) {
        throw new ProtocolException("did not accept the additional socket");
      }
      dialling--;
      SocketReader stripe = new SocketReader(transport, connection, handshake.socket, true, null);
      handshake.replaceWith(stripe, () -> add(stripe));
    }

    /** The network may limit the number of sockets, so the connection stops asking for more. */
    @Override
    public void onFailure(CloseReason closeReason, String reason) {
      LOG.debug("No further stripe to {}, which {}", connection.remoteAddress(), reason);
      dialling--;
      maxStripes = Math.min(maxStripes, openStripes.size() + dialling);
    }
  }

  /**
   * Returns a stripe for a socket that presented this connection's token, or null if it is not
   * acceptable.
   */
  @Nullable SocketReader accept(MeteredSocket socket) {
    return route == null
            && openStripes.size() < maxStripes
            && socket.peer().key().equals(connection.key())
        ? new SocketReader(transport, connection, socket, true, null)
        : null;
  }

  void add(SocketReader stripe) {
    openStripes.add(stripe);
    connection.onStripeAdded();
  }

  void tick(long tickMs) {
    openStripes.forEach(stripe -> stripe.tick(tickMs));
  }

  boolean isAnyActive() {
    return openStripes.stream().anyMatch(stripe -> stripe.socket.channel.isActive());
  }

  void discard() {
    maxStripes = 0;
    openStripes.forEach(SocketReader::discard);
  }
}
