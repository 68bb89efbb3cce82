package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.net.ProtocolException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The additional sockets (stripes) of one connection. Only the dialling side opens them, since the other side may be unable to dial back. They last as long as the connection, and losing one ends it. */
final class Stripes {
  private static final Logger LOG = LoggerFactory.getLogger(Stripes.class);

  private final NettyTransport transport;
  private final ChannelConnection connection;
  private final @Nullable Way way;
  private final long token;
  private final Runnable widened;
  private final List<Stripe> open = new ArrayList<>();
  private int most;
  private int dialling;
  private long silentMs;

  /** The route is null on the accepting side. */
  Stripes(
      NettyTransport transport,
      ChannelConnection connection,
      @Nullable Way way,
      long token,
      int most,
      Runnable widened) {
    this.transport = transport;
    this.connection = connection;
    this.way = way;
    this.token = token;
    this.most = most;
    this.widened = widened;
  }

  List<Stripe> open() {
    return open;
  }

  int most() {
    return most;
  }

  /** Dials stripes until there are {@code count}. Returns false on the accepting side, which must ask the peer to dial. */
  boolean widenTo(int count) {
    Way own = way;
    while (own != null && open.size() + dialling < Math.min(count, most)) {
      dialling++;
      transport.open(own, Party.worker(connection.key()), new Widening());
    }
    return own != null;
  }

  private final class Widening implements Outgoing.Purpose {
    @Override
    public ByteBuf greeting() {
      return Stripe.greeting(transport, token);
    }

    @Override
    public void answered(Opening opening, FrameType type, ByteBuf body) throws IOException {
      if (type != FrameType.STRIPE || open.size() >= most) {
        throw new ProtocolException("did not accept the additional socket");
      }
      dialling--;
      Stripe stripe = new Stripe(transport, connection, opening.wire);
      opening.handOver(stripe, () -> add(stripe));
    }

    /** The network may limit the number of sockets, so the connection stops asking for more. */
    @Override
    public void failed(Ending ending, String reason) {
      LOG.debug("No further stripe to {}, which {}", connection.remoteAddress(), reason);
      dialling--;
      most = Math.min(most, open.size() + dialling);
    }
  }

  /** Returns a stripe for a socket that presented this connection's token, or null if it is not acceptable. */
  @Nullable Stripe accept(Wire wire) {
    return way == null && open.size() < most && wire.peer().key().equals(connection.key())
        ? new Stripe(transport, connection, wire)
        : null;
  }

  void add(Stripe stripe) {
    open.add(stripe);
    widened.run();
  }

  /** Records that bytes of a message or fragment have arrived. */
  void heard() {
    silentMs = 0;
  }

  /** Returns for how long a message has been outstanding without any of its bytes arriving. */
  long tick(long tickMs, boolean owed) {
    open.forEach(stripe -> stripe.tick(tickMs));
    silentMs = owed ? silentMs + tickMs : 0;
    return silentMs;
  }

  boolean isAnyActive() {
    return open.stream().anyMatch(stripe -> stripe.wire.channel.isActive());
  }

  void discard() {
    most = 0;
    open.forEach(Stripe::discard);
  }
}
