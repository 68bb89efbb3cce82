package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.RelayClient;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelOption;
import io.netty.channel.ConnectTimeoutException;
import io.netty.util.NetUtil;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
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

  /** More than the maximum number of relays, so that lookups that hang do not block the others. */
  private static final int LOOKUP_THREADS = 12;

  /**
   * The queue needs no limit: each dial by name waits for one lookup, and each caller waits for its
   * dial.
   */
  private final ExecutorService lookups =
      BackgroundExecutors.newPool("gradwire-lookup", LOOKUP_THREADS, Integer.MAX_VALUE);

  private final TransportContext transport;
  private int pendingRelayAccepts;

  SocketConnector(TransportContext transport) {
    this.transport = transport;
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
                socket -> startHandshake(socket, expectedPeer, callback),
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
          MultiAddressDialer race =
              new MultiAddressDialer(
                  transport,
                  resolve(host),
                  // Stripes must reach the same process, so they reuse the address that answered.
                  socket ->
                      startHandshake(
                          socket,
                          expectedPeer,
                          new HelloExchange(
                              transport,
                              SocketRoute.direct(socket.remote),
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
      MeteredSocket socket, ExpectedPeer expectedPeer, ClientHandshake.Callback callback) {
    ClientHandshake opening = new ClientHandshake(transport, socket, expectedPeer, callback);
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
        socket -> {
          pendingRelayAccepts--;
          transport.beginHandshake(new ServerHandshake(transport, socket, acceptor));
        },
        (closeReason, reason) -> pendingRelayAccepts--);
  }

  @Override
  public void dialRelay(InetSocketAddress name, byte[] hello, Connection.Listener listener) {
    dialHost(name, ExpectedPeer.RELAY, transport.newHello(true, hello), listener);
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
    if (!transport.settings.trust().allowsAddress(address)) {
      onFailed.accept(
          CloseReason.INCOMPATIBLE,
          "is beyond loopback, and there is no secret or key; " + TrustConfig.REMEDY);
      return null;
    }
    int timeoutMs = (int) Math.min(Integer.MAX_VALUE, transport.settings.peerTimeout().toMillis());
    ChannelFuture attempt =
        transport
            .channelProvider
            .clientBootstrap()
            .group(transport.loop.eventLoop())
            .option(ChannelOption.ALLOCATOR, transport.allocator)
            .option(ChannelOption.CONNECT_TIMEOUT_MILLIS, timeoutMs)
            .handler(new ChannelInboundHandlerAdapter())
            .connect(transport.channelProvider.toChannelAddress(address));
    attempt.addListener(
        done -> {
          if (done.isSuccess()) {
            MeteredSocket socket = MeteredSocket.install(transport, attempt.channel(), relay);
            if (ticket.length > 0) {
              socket.channel.writeAndFlush(Unpooled.wrappedBuffer(ticket));
            }
            onConnected.accept(socket);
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

  void close() {
    BackgroundExecutors.stop(lookups);
  }
}
