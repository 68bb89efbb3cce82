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
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ConnectTimeoutException;
import io.netty.util.NetUtil;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Opens a transport's outgoing sockets, directly or through a relay. It runs on the transport's thread. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class Dialler implements Relays.Host {
  /** How many sockets the relays can make a worker open at once. Peers that dial beyond this limit retry. */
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
                wire -> shakeHands(wire, party, purpose),
                // A relay that refuses the socket does not show that the peer is dead.
                (ending, reason) -> stay(relay.isEmpty() ? ending : Ending.UNREACHABLE, reason));
          }

          @Override
          public void stay(Ending ending, String reason) {
            purpose.failed(ending, reason);
          }
        });
  }

  /** Dials a resolved address, or all the addresses of a name. Any thread may call it. */
  void dialHost(InetSocketAddress host, Party party, Hello own, Connection.Listener listener) {
    Runnable lookUpAndDial =
        () -> {
          AddressRace race =
              new AddressRace(
                  transport,
                  addressesOf(host),
                  // Stripes must reach the same process, so they reuse the address that answered.
                  wire ->
                      shakeHands(
                          wire,
                          party,
                          new Dial(transport, Way.direct(wire.remote), party, own, listener)),
                  listener::closed);
          transport.execute(race::start);
        };
    String name = host.getHostString();
    if (!host.isUnresolved()
        || NetUtil.isValidIpV4Address(name)
        || NetUtil.isValidIpV6Address(name)) {
      lookUpAndDial.run();
      return;
    }
    try {
      lookups.execute(lookUpAndDial);
    } catch (RejectedExecutionException closed) {
      // A closed transport no longer calls its listeners.
    }
  }

  /** A name that cannot be resolved is returned unchanged, and {@link #connect} reports it. */
  private static List<InetSocketAddress> addressesOf(InetSocketAddress host) {
    if (!host.isUnresolved()) {
      return List.of(host);
    }
    try {
      return Stream.of(InetAddress.getAllByName(host.getHostString()))
          .map(address -> new InetSocketAddress(address, host.getPort()))
          .distinct()
          .toList();
    } catch (UnknownHostException e) {
      return List.of(host);
    }
  }

  private void shakeHands(Wire wire, Party party, Outgoing.Purpose purpose) {
    Outgoing opening = new Outgoing(transport, wire, party, purpose);
    if (transport.begin(opening)) {
      opening.start();
    }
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
    transport.dial(name, Party.RELAY, greeting, listener);
  }

  /** Opens a socket and calls exactly one of the two callbacks, possibly before returning. Returns null if no socket was opened. */
  @Nullable Channel connect(
      InetSocketAddress address,
      byte[] ticket,
      String relay,
      Consumer<Wire> connected,
      BiConsumer<Ending, String> failed) {
    if (address.isUnresolved()) {
      failed.accept(Ending.UNREACHABLE, "has a host name that does not resolve");
      return null;
    }
    if (!transport.settings().trust().reaches(address)) {
      failed.accept(
          Ending.INCOMPATIBLE,
          "is beyond loopback, and there is no secret or key; " + Trust.REMEDY);
      return null;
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
    return attempt.channel();
  }
}
