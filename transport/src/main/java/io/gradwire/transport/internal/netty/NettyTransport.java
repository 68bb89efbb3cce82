package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.ListenFailedException;
import io.gradwire.transport.internal.TimerClock;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.ConnectionPacer;
import io.gradwire.transport.internal.relay.RelayClient;
import io.gradwire.transport.internal.relay.RelayServer;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.netty.bootstrap.Bootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link Transport} built on Netty. It owns one event loop, the listening sockets, the
 * connections, and the pacer and emulated links that they share.
 */
@SuppressWarnings("FutureReturnValueIgnored") // Timers and closes have no result to wait for.
public final class NettyTransport implements Transport {
  /** How often the allow-list is reloaded. */
  static final Duration ALLOW_LIST_REFRESH = Duration.ofMillis(250);

  private static final Logger LOG = LoggerFactory.getLogger(NettyTransport.class);
  private static final long STOP_SECONDS = 5;
  private static final int MEGABYTE = 1 << 20;

  /** More than the maximum number of relays, so that lookups that hang do not block the others. */
  private static final int LOOKUP_THREADS = 12;

  private final TransportSettings settings;
  private final ChannelProvider channelProvider;
  private final ByteBufAllocator allocator;
  private final TransportLoop loop;
  private final @Nullable EmulatedLink outerLink;
  private final @Nullable EmulatedLink innerLink;
  private final ConnectionPacer pacer;
  private final AtomicLong crossSiteSent = new AtomicLong();
  private final AtomicLong sent = new AtomicLong();
  private final AtomicLong received = new AtomicLong();
  private final AtomicBoolean closed = new AtomicBoolean();
  private final CountDownLatch drained = new CountDownLatch(1);
  private final List<Channel> servers = new CopyOnWriteArrayList<>();

  private final @Nullable TlsContext tls;
  private final SecureRandom random = new SecureRandom();

  /**
   * The queue needs no limit: each dial by name waits for one lookup, and each caller waits for its
   * dial.
   */
  private final ExecutorService lookups =
      BackgroundExecutors.newPool("gradwire-lookup", LOOKUP_THREADS, Integer.MAX_VALUE);

  /** Separate from the lookups, so that a hanging name server cannot delay revoking a key. */
  private final ExecutorService allowListReloader =
      BackgroundExecutors.newSingleThread("gradwire-allow-list", 1);

  // Only the transport's thread touches these.
  private final Map<Long, ChannelConnection> connections = new HashMap<>();
  private final HandshakeLimiter handshakeLimiter;
  private final SocketConnector connector;
  private final RelayClient relayClient;
  private final RelaySessions relaySessions;

  /** Uses the pool of direct buffers that Netty shares within a JVM. */
  public NettyTransport(TransportSettings settings, ChannelProvider channelProvider) {
    this(settings, channelProvider, PooledByteBufAllocator.DEFAULT);
  }

  @SuppressWarnings("NullAway") // The components use this transport only after construction.
  public NettyTransport(
      TransportSettings settings, ChannelProvider channelProvider, ByteBufAllocator allocator) {
    this.settings = settings;
    this.channelProvider = channelProvider;
    this.allocator = allocator;

    TimerClock clock =
        new TimerClock() {
          @Override
          public long nowNs() {
            return System.nanoTime();
          }

          @Override
          public void schedule(long delayNs, Runnable action) {
            NettyTransport.this.schedule(delayNs, action);
          }
        };
    pacer = new ConnectionPacer(clock);
    outerLink = emulate(settings.link(), settings.site().linkFile(), clock);
    innerLink = emulate(settings.site().innerLink(), null, clock);
    KeyIdentity identity = settings.trust().identity();
    tls = identity == null ? null : new TlsContext(identity, channelProvider.usesNativeCode());
    loop = channelProvider.newLoop();
    handshakeLimiter = new HandshakeLimiter(this);
    connector = new SocketConnector(this, this::clientBootstrap, lookups);
    relayClient = new RelayClient(settings.relays(), connector);
    relaySessions = new RelaySessions(settings.trust());
    if (!settings.relays().isEmpty()) {
      schedulePeriodic(RelayClient.TICK, relayClient::tick);
    }
    AllowList allowList = settings.trust().allowList();
    if (allowList != null) {
      scheduleReload(allowList);
    }
  }

  private void scheduleReload(AllowList allowList) {
    schedule(
        ALLOW_LIST_REFRESH.toNanos(),
        () ->
            allowListReloader.execute(
                () -> {
                  allowList.refresh();
                  execute(() -> scheduleReload(allowList));
                }));
  }

  private static @Nullable EmulatedLink emulate(
      @Nullable LinkProfile link, @Nullable Path file, TimerClock clock) {
    return link == null ? null : EmulatedLink.of(link, file, clock, new SplittableRandom());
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
        channelProvider
            .serverBootstrap()
            .group(loop.eventLoop())
            .childOption(ChannelOption.ALLOCATOR, allocator)
            .childHandler(handshakeInitializer(acceptor))
            .bind(channelProvider.toChannelAddress(address));
    if (!bound.awaitUninterruptibly(1, TimeUnit.MINUTES) || !bound.isSuccess()) {
      String reason =
          bound.isDone() ? ErrorText.reason(bound.cause()) : "no answer from the system";
      throw new ListenFailedException(address, reason, new IOException(bound.cause()));
    }
    servers.add(bound.channel());
    return toInetAddress(bound.channel().localAddress());
  }

  /**
   * Serves as a relay until the transport closes, and returns the bound address like {@link
   * #listen}.
   */
  public InetSocketAddress serveAsRelay(InetSocketAddress address) {
    schedulePeriodic(Duration.ofSeconds(1), relaySessions::tick);
    return listen(address, new RelayServer(relaySessions));
  }

  @Override
  public void dial(
      InetSocketAddress address,
      ExpectedPeer expectedPeer,
      byte[] helloPayload,
      Connection.Listener listener) {
    Hello hello = Hello.of(settings, true, newToken(), helloPayload);
    connector.dialHost(address, expectedPeer, hello, listener);
  }

  @Override
  public void dialThroughRelay(
      String key, long relayId, byte[] helloPayload, Connection.Listener listener) {
    SocketRoute route = relayClient.routeTo(key, relayId);
    ExpectedPeer expectedPeer = ExpectedPeer.worker(key);
    Hello hello = Hello.of(settings, true, newToken(), helloPayload);
    execute(
        () ->
            open(
                route,
                expectedPeer,
                new ConnectRequest(this, route, expectedPeer, hello, listener)));
  }

  void open(SocketRoute route, ExpectedPeer expectedPeer, ClientHandshake.Callback callback) {
    connector.open(route, expectedPeer, callback);
  }

  private Bootstrap clientBootstrap() {
    return channelProvider
        .clientBootstrap()
        .group(loop.eventLoop())
        .option(ChannelOption.ALLOCATOR, allocator)
        .option(
            ChannelOption.CONNECT_TIMEOUT_MILLIS,
            (int) Math.min(Integer.MAX_VALUE, settings.peerTimeout().toMillis()));
  }

  @Override
  public void listenViaRelays(long relayId, @Nullable Acceptor acceptor) {
    execute(() -> relayClient.listenViaRelays(relayId, acceptor));
  }

  @Override
  public void schedulePeriodic(Duration interval, Runnable task) {
    loop.eventLoop()
        .scheduleWithFixedDelay(task, interval.toNanos(), interval.toNanos(), TimeUnit.NANOSECONDS);
  }

  private ChannelInitializer<Channel> handshakeInitializer(Acceptor acceptor) {
    NettyTransport self = this;
    return new ChannelInitializer<>() {
      @Override
      protected void initChannel(Channel channel) {
        beginHandshake(
            new ServerHandshake(self, MeteredSocket.install(self, channel, ""), acceptor));
      }
    };
  }

  /** Installs a handshake handler on its socket. Returns false if the transport is closing. */
  boolean beginHandshake(HandshakeHandler handshake) {
    handshake.meteredSocket.channel.pipeline().addLast(handshake);
    return handshakeLimiter.add(handshake);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    try {
      return allocator.directBuffer(bytes);
    } catch (OutOfMemoryError e) {
      throw new IllegalStateException(explain(e), e);
    }
  }

  /** Describes a failure in this worker, as a phrase that follows the peer's name. */
  String describeLocalFailure(Throwable failure) {
    LOG.debug("A connection failed", failure);
    return "was dropped by this worker: " + explain(failure);
  }

  private String explain(Throwable failure) {
    String reason = ErrorText.reason(failure);
    if (failure instanceof OutOfMemoryError && reason.toLowerCase(Locale.ROOT).contains("direct")) {
      // Per peer: a window each way and a send queue, doubled for the pool's rounding. The constant
      // covers the pool's own chunks.
      long needed = 2L * settings.peers() * (2 * settings.windowBytes() / MEGABYTE + 3) + 32;
      return String.format(
          Locale.ROOT,
          "direct memory ran out; gradwire needs up to %d MB of it besides your own buffers, so"
              + " raise -XX:MaxDirectMemorySize (%s)",
          needed,
          reason);
    }
    return reason;
  }

  /**
   * Busy polling is used only without security settings, when all peers are on loopback, and
   * without the emulator, whose timers must fire on time.
   */
  @Override
  public BusyPoller busyPoller() {
    boolean local =
        settings.trust().equals(TrustConfig.NONE) && outerLink == null && innerLink == null;
    return local && channelProvider instanceof TcpChannelProvider ? loop : BusyPoller.NONE;
  }

  @Override
  public void resetRateEstimates() {
    execute(
        () -> {
          pacer.reset();
          connections.values().forEach(ChannelConnection::resetRateEstimate);
        });
  }

  @Override
  public long bytesSent() {
    return sent.get();
  }

  @Override
  public long crossSiteBytesSent() {
    return crossSiteSent.get();
  }

  @Override
  public long bytesReceived() {
    return received.get();
  }

  @Override
  public void close(Duration linger) {
    if (closed.getAndSet(true)) {
      return;
    }
    execute(
        () -> {
          servers.forEach(Channel::close);
          handshakeLimiter.close();
          relayClient.close();
          relaySessions.close();
          connections.values().forEach(Connection::close);
          checkDrained();
        });
    loop.resumeIoThread();
    // Clear an earlier interrupt, so that the last messages still reach the peers. Only a new
    // interrupt ends the wait.
    boolean interrupted = Thread.interrupted();
    try {
      drained.await(linger.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }

    execute(() -> List.copyOf(connections.values()).forEach(ChannelConnection::abandon));
    loop.eventLoop()
        .shutdownGracefully(0, STOP_SECONDS, TimeUnit.SECONDS)
        .awaitUninterruptibly(STOP_SECONDS, TimeUnit.SECONDS);
    BackgroundExecutors.stop(lookups);
    BackgroundExecutors.stop(allowListReloader);
    if (tls != null) {
      tls.close();
    }
  }

  ChannelProvider channelProvider() {
    return channelProvider;
  }

  @Override
  public TransportSettings settings() {
    return settings;
  }

  /** Returns null if there is no secret or key. */
  @Nullable TlsContext tls() {
    return tls;
  }

  SocketConnector connector() {
    return connector;
  }

  HandshakeLimiter handshakeLimiter() {
    return handshakeLimiter;
  }

  RelaySessions relaySessions() {
    return relaySessions;
  }

  long newToken() {
    return random.nextLong();
  }

  int connectionCount() {
    return connections.size();
  }

  @Nullable ChannelConnection connectionOf(long token) {
    return connections.get(token);
  }

  InetSocketAddress toInetAddress(@Nullable SocketAddress address) {
    return address == null ? new InetSocketAddress(0) : channelProvider.fromChannelAddress(address);
  }

  /** Returns the emulated link towards a peer in this site, or null if there is none. */
  @Nullable EmulatedLink linkTo(String site) {
    return settings.site().matches(site) ? innerLink : outerLink;
  }

  TransportLoop loop() {
    return loop;
  }

  ConnectionPacer pacer() {
    return pacer;
  }

  void countCrossSiteSent(int bytes) {
    crossSiteSent.addAndGet(bytes);
  }

  void countSent(int bytes) {
    sent.addAndGet(bytes);
  }

  void countReceived(int bytes) {
    received.addAndGet(bytes);
  }

  void register(long token, ChannelConnection connection) {
    connections.put(token, connection);
  }

  void unregister(long token) {
    connections.remove(token);
    checkDrained();
  }

  private void checkDrained() {
    if (closed.get() && connections.isEmpty()) {
      drained.countDown();
    }
  }

  /**
   * Runs a task on the transport's thread, or drops it if that thread has stopped after a close.
   */
  void execute(Runnable task) {
    try {
      loop.eventLoop().execute(task);
    } catch (RejectedExecutionException e) {
      if (!closed.get()) {
        throw e;
      }
    }
  }

  void schedule(long delayNs, Runnable task) {
    if (!loop.eventLoop().isShuttingDown()) {
      loop.eventLoop().schedule(task, delayNs, TimeUnit.NANOSECONDS);
    }
  }
}
