package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.Relays;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.bootstrap.Bootstrap;
import io.netty.buffer.Unpooled;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ConnectTimeoutException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.util.Locale;
import java.util.concurrent.Executor;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Opens a transport's outgoing sockets, directly or to a relay. It runs on that one's thread. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class Dialler implements Relays.Host {
  /** How many sockets the relays can have a worker open at once. Callers beyond that try again. */
  private static final int MAX_PICK_UPS = 512;

  private final NettyTransport transport;
  private final Supplier<Bootstrap> clients;
  private final Executor lookups;
  private int pickingUp;

  Dialler(NettyTransport transport, Supplier<Bootstrap> clients, Executor lookups) {
    this.transport = transport;
    this.clients = clients;
    this.lookups = lookups;
  }

  void open(Way way, Party party, Outgoing.Purpose purpose) {
    way.next(
        new Way.Traveller() {
          @Override
          public void go(InetSocketAddress address, byte[] ticket, String relay) {
            connect(
                address,
                ticket,
                relay,
                wire -> {
                  Outgoing opening = new Outgoing(transport, wire, party, purpose);
                  if (transport.begin(opening)) {
                    opening.start();
                  }
                },
                // A relay that has died says nothing about the peer behind it.
                (ending, reason) -> stay(relay.isEmpty() ? ending : Ending.UNREACHABLE, reason));
          }

          @Override
          public void stay(Ending ending, String reason) {
            purpose.failed(ending, reason);
          }
        });
  }

  @Override
  public void pickUp(
      InetSocketAddress address, byte[] ticket, String relay, Transport.Acceptor acceptor) {
    if (pickingUp == MAX_PICK_UPS) {
      return;
    }
    pickingUp++;
    connect(
        address,
        ticket,
        relay,
        wire -> {
          pickingUp--;
          transport.begin(new Incoming(transport, wire, acceptor));
        },
        (ending, reason) -> pickingUp--);
  }

  @Override
  public void dialRelay(InetSocketAddress name, byte[] greeting, Connection.Listener listener) {
    lookups.execute(
        () -> {
          InetSocketAddress address = new InetSocketAddress(name.getHostString(), name.getPort());
          transport.dial(address, Party.RELAY, greeting, listener);
        });
  }

  private void connect(
      InetSocketAddress address,
      byte[] ticket,
      String relay,
      Consumer<Wire> connected,
      BiConsumer<Ending, String> failed) {
    if (address.isUnresolved()) {
      failed.accept(Ending.UNREACHABLE, "has a host name that does not resolve");
      return;
    }
    if (!transport.settings().trust().reaches(address)) {
      failed.accept(
          Ending.INCOMPATIBLE,
          "is beyond loopback, and there is no secret or key; " + Trust.REMEDY);
      return;
    }
    ChannelFuture attempt =
        clients
            .get()
            .handler(new ChannelInboundHandlerAdapter())
            .connect(transport.medium().toChannelAddress(address));
    attempt.addListener(
        done -> {
          if (done.isSuccess()) {
            Wire wire = Wire.on(transport, attempt.channel(), relay);
            if (ticket.length > 0) {
              wire.channel.writeAndFlush(Unpooled.wrappedBuffer(ticket));
            }
            connected.accept(wire);
          } else {
            Throwable cause = done.cause();
            boolean refused =
                cause instanceof ConnectException && !(cause instanceof ConnectTimeoutException);
            failed.accept(
                refused ? Ending.REFUSED : Ending.UNREACHABLE,
                String.format(
                    Locale.ROOT,
                    "cannot be reached (%s)",
                    Addresses.reason(cause).replaceFirst(": \\S*/\\S+$", "")));
          }
        });
  }
}
