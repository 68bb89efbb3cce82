package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.RelayClient;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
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

/**
 * Opens a transport's outgoing sockets, directly or through a relay. It runs on the transport's
 * thread.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class SocketConnector implements RelayClient.Connector {
  /**
   * How many sockets the relays can make a worker open at once. Peers that dial beyond this limit
   * retry.
   */
  private static final int MAX_PENDING_RELAY_ACCEPTS = 512;

  private final NettyTransport transport;
  private final Supplier<Bootstrap> bootstraps;
  private final Executor lookups;
  private int pendingRelayAccepts;

  SocketConnector(NettyTransport transport, Supplier<Bootstrap> bootstraps, Executor lookups) {
    this.transport = transport;
    this.bootstraps = bootstraps;
    this.lookups = lookups;
  }

  void open(SocketRoute route, ExpectedPeer expectedPeer, ClientHandshake.Callback callback) {
    route.resolveNext(
        new SocketRoute.Callback() {
          @Override
          public void connectTo(InetSocketAddress address, byte[] ticket, String relay) {
            connect(
                address,
                ticket,
                relay,
                meteredSocket -> startHandshake(meteredSocket, expectedPeer, callback),
                // A relay that refuses the socket does not show that the peer is dead.
                (closeReason, reason) ->
                    fail(relay.isEmpty() ? closeReason : CloseReason.UNREACHABLE, reason));
          }

          @Override
          public void fail(CloseReason closeReason, String reason) {
            callback.onFailure(closeReason, reason);
          }
        });
  }

  /** Dials a resolved address, or all the addresses of a name. Any thread may call it. */
  void dialHost(
      InetSocketAddress host,
      ExpectedPeer expectedPeer,
      Hello localHello,
      Connection.Listener listener) {
    Runnable lookUpAndDial =
        () -> {
          AddressRace race =
              new AddressRace(
                  transport,
                  resolve(host),
                  // Stripes must reach the same process, so they reuse the address that answered.
                  meteredSocket ->
                      startHandshake(
                          meteredSocket,
                          expectedPeer,
                          new ConnectRequest(
                              transport,
                              SocketRoute.direct(meteredSocket.remote),
                              expectedPeer,
                              localHello,
                              listener)),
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
  private static List<InetSocketAddress> resolve(InetSocketAddress host) {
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

  private void startHandshake(
      MeteredSocket meteredSocket, ExpectedPeer expectedPeer, ClientHandshake.Callback callback) {
    ClientHandshake opening = new ClientHandshake(transport, meteredSocket, expectedPeer, callback);
    if (transport.beginHandshake(opening)) {
      opening.start();
    }
  }

  @Override
  public void acceptViaRelay(
      InetSocketAddress address, byte[] ticket, String relay, Transport.Acceptor acceptor) {
    if (pendingRelayAccepts == MAX_PENDING_RELAY_ACCEPTS) {
      return;
    }
    pendingRelayAccepts++;
    connect(
        address,
        ticket,
        relay,
        meteredSocket -> {
          pendingRelayAccepts--;
          transport.beginHandshake(new ServerHandshake(transport, meteredSocket, acceptor));
        },
        (closeReason, reason) -> pendingRelayAccepts--);
  }

  @Override
  public void dialRelay(InetSocketAddress name, byte[] hello, Connection.Listener listener) {
    transport.dial(name, ExpectedPeer.RELAY, hello, listener);
  }

  /**
   * Opens a socket and calls exactly one of the two callbacks, possibly before returning. Returns
   * null if no socket was opened.
   */
  @Nullable Channel connect(
      InetSocketAddress address,
      byte[] ticket,
      String relay,
      Consumer<MeteredSocket> onConnected,
      BiConsumer<CloseReason, String> onFailed) {
    if (address.isUnresolved()) {
      onFailed.accept(CloseReason.UNREACHABLE, "has a host name that does not resolve");
      return null;
    }
    if (!transport.settings().trust().allowsAddress(address)) {
      onFailed.accept(
          CloseReason.INCOMPATIBLE,
          "is beyond loopback, and there is no secret or key; " + TrustConfig.REMEDY);
      return null;
    }
    ChannelFuture attempt =
        bootstraps
            .get()
            .handler(new ChannelInboundHandlerAdapter())
            .connect(transport.channelProvider().toChannelAddress(address));
    attempt.addListener(
        done -> {
          if (done.isSuccess()) {
            MeteredSocket meteredSocket =
                MeteredSocket.install(transport, attempt.channel(), relay);
            if (ticket.length > 0) {
              meteredSocket.channel.writeAndFlush(Unpooled.wrappedBuffer(ticket));
            }
            onConnected.accept(meteredSocket);
          } else {
            Throwable cause = done.cause();
            boolean refused =
                cause instanceof ConnectException && !(cause instanceof ConnectTimeoutException);
            onFailed.accept(
                refused ? CloseReason.REFUSED : CloseReason.UNREACHABLE,
                String.format(
                    Locale.ROOT,
                    "cannot be reached (%s)",
                    ErrorText.reason(cause).replaceFirst(": \\S*/\\S+$", "")));
          }
        });
    return attempt.channel();
  }
}
