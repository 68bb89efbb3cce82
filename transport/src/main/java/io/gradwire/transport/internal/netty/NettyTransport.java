package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.ListenFailedException;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.relay.RelayClient;
import io.gradwire.transport.internal.relay.RelayServer;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link Transport} built on Netty. It listens, dials and closes; its sockets and connections
 * share a {@link TransportContext}.
 */
@SuppressWarnings("FutureReturnValueIgnored") // Timers and closes have no result to wait for.
public final class NettyTransport implements Transport {
  /** How often the allow-list is reloaded. */
  static final Duration ALLOW_LIST_REFRESH = Duration.ofMillis(250);

  private static final Logger LOG = LoggerFactory.getLogger(NettyTransport.class);

  final TransportContext context;
  private final TransportSettings settings;
  private final List<Channel> servers = new CopyOnWriteArrayList<>();
  private final RelayClient relayClient;

  /** Separate from the DNS lookups, so that a hanging name server cannot delay revoking a key. */
  private final ExecutorService allowListReloader =
      BackgroundExecutors.newPool("gradwire-allow-list", 1, 1);

  /** Uses the pool of direct buffers that Netty shares within a JVM. */
  public NettyTransport(TransportSettings settings, ChannelProvider channelProvider) {
    this(settings, channelProvider, PooledByteBufAllocator.DEFAULT);
  }

  public NettyTransport(
      TransportSettings settings, ChannelProvider channelProvider, ByteBufAllocator allocator) {
    this.settings = settings;
    context = new TransportContext(settings, channelProvider, allocator);
    relayClient = new RelayClient(settings.relays(), context.connector);
    if (!settings.relays().isEmpty()) {
      schedulePeriodic(RelayClient.TICK, relayClient::tick);
    }
    AllowList allowList = settings.trust().allowList();
    if (allowList != null) {
      scheduleReload(allowList);
    }
  }

  private void scheduleReload(AllowList allowList) {
    context.schedule(
        ALLOW_LIST_REFRESH.toNanos(),
        () ->
            allowListReloader.execute(
                () -> {
                  allowList.refresh();
                  context.execute(() -> scheduleReload(allowList));
                }));
  }

  @Override
  public InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor) {
    if (!settings.trust().allowsAddress(address)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "will not listen on %s, beyond loopback, with no secret or key; %s",
              ErrorText.address(address),
              TrustConfig.REMEDY));
    }
    if (settings.trust().identity() == null
        && !address.getAddress().isLoopbackAddress()
        && servers.isEmpty()) {
      LOG.warn(
          "Listening beyond loopback without encryption or authentication, as GRADWIRE_INSECURE"
              + " allows");
    }
    ChannelFuture bound =
        context
            .channelProvider
            .serverBootstrap()
            .group(context.loop.eventLoop())
            .childOption(ChannelOption.ALLOCATOR, context.allocator)
            .childHandler(handshakeInitializer(acceptor))
            .bind(context.channelProvider.toChannelAddress(address));
    if (!bound.awaitUninterruptibly(1, TimeUnit.MINUTES) || !bound.isSuccess()) {
      String reason =
          bound.isDone() ? ErrorText.reason(bound.cause()) : "no answer from the system";
      throw new ListenFailedException(address, reason, new IOException(bound.cause()));
    }
    servers.add(bound.channel());
    return context.channelProvider.fromChannelAddress(bound.channel().localAddress());
  }

  /**
   * Serves as a relay until the transport closes, and returns the bound address like {@link
   * #listen}.
   */
  public InetSocketAddress serveAsRelay(InetSocketAddress address) {
    schedulePeriodic(Duration.ofSeconds(1), context.relayPipes::tick);
    return listen(address, new RelayServer(context.relayPipes));
  }

  @Override
  public void dial(
      InetSocketAddress address,
      ExpectedPeer expectedPeer,
      byte[] helloPayload,
      Connection.Listener listener) {
    context.connector.dialHost(
        address, expectedPeer, context.newHello(true, helloPayload), listener);
  }

  @Override
  public void dialThroughRelay(
      String key, long relayId, byte[] helloPayload, Connection.Listener listener) {
    SocketRoute route = relayClient.routeTo(key, relayId);
    ExpectedPeer expectedPeer = ExpectedPeer.worker(key);
    HelloExchange request =
        new HelloExchange(
            context, route, expectedPeer, context.newHello(true, helloPayload), listener);
    context.execute(() -> context.connector.open(route, expectedPeer, request));
  }

  @Override
  public void listenViaRelays(long relayId, @Nullable Acceptor acceptor) {
    context.execute(() -> relayClient.listenViaRelays(relayId, acceptor));
  }

  @Override
  public void schedulePeriodic(Duration interval, Runnable task) {
    context
        .loop
        .eventLoop()
        .scheduleWithFixedDelay(task, interval.toNanos(), interval.toNanos(), TimeUnit.NANOSECONDS);
  }

  private ChannelInitializer<Channel> handshakeInitializer(Acceptor acceptor) {
    return new ChannelInitializer<>() {
      @Override
      protected void initChannel(Channel channel) {
        context.beginHandshake(
            new ServerHandshake(context, MeteredSocket.install(context, channel, ""), acceptor));
      }
    };
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return context.allocate(bytes);
  }

  /**
   * Busy polling is used only without security settings, when all peers are on loopback, and
   * without the emulator, whose timers must fire on time.
   */
  @Override
  public BusyPoller busyPoller() {
    boolean local =
        settings.trust().equals(TrustConfig.NONE)
            && settings.link() == null
            && settings.site().innerLink() == null;
    return local && !(context.channelProvider instanceof InMemoryChannelProvider)
        ? context.loop
        : BusyPoller.NONE;
  }

  @Override
  public void resetRateEstimates() {
    context.execute(
        () -> {
          context.pacer.reset();
          context.connectionsByToken.values().forEach(ChannelConnection::resetRateEstimate);
        });
  }

  @Override
  public long bytesSent() {
    return context.sent.get();
  }

  @Override
  public long crossSiteBytesSent() {
    return context.crossSiteSent.get();
  }

  @Override
  public long bytesReceived() {
    return context.received.get();
  }

  @Override
  public void close(Duration linger) {
    if (context.closed.getAndSet(true)) {
      return;
    }
    context.execute(
        () -> {
          servers.forEach(Channel::close);
          context.handshakeLimiter.close();
          relayClient.close();
          context.relayPipes.close();
          context.connectionsByToken.values().forEach(Connection::close);
          context.checkDrained();
        });
    context.loop.resumeIoThread();
    // Clear an earlier interrupt, so that the last messages still reach the peers. Only a new
    // interrupt ends the wait.
    boolean interrupted = Thread.interrupted();
    try {
      context.drained.await(linger.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }

    context.stop();
    BackgroundExecutors.stop(allowListReloader);
  }

  @Override
  public TransportSettings settings() {
    return settings;
  }
}
