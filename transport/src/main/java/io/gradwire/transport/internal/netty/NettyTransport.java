package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Crank;
import io.gradwire.transport.internal.Link;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.Pacer;
import io.gradwire.transport.internal.relay.RelayDesk;
import io.gradwire.transport.internal.relay.Relays;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Trust;
import io.gradwire.transport.internal.wan.Clock;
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
import java.io.UncheckedIOException;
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

/** The {@link Transport} built on Netty. It owns one event loop, the listening sockets, the connections, and the pacer and emulated links that they share. */
@SuppressWarnings("FutureReturnValueIgnored") // Timers and closes have no result to wait for.
public final class NettyTransport implements Transport {
  /** How often the allow-list is reloaded. */
  static final Duration REFRESH = Duration.ofMillis(250);

  private static final Logger LOG = LoggerFactory.getLogger(NettyTransport.class);
  private static final long STOP_SECONDS = 5;
  private static final int MEGABYTE = 1 << 20;

  /** More than the maximum number of relays, so that lookups that hang do not block the others. */
  private static final int LOOKUP_THREADS = 12;

  private final TransportSettings settings;
  private final Medium medium;
  private final ByteBufAllocator allocator;
  private final TransportLoop loop;
  private final @Nullable EmulatedLink outer;
  private final @Nullable EmulatedLink inner;
  private final Pacer pacer;
  private final AtomicLong sentToSites = new AtomicLong();
  private final AtomicLong sent = new AtomicLong();
  private final AtomicLong received = new AtomicLong();
  private final AtomicBoolean closed = new AtomicBoolean();
  private final CountDownLatch drained = new CountDownLatch(1);
  private final List<Channel> servers = new CopyOnWriteArrayList<>();

  private final @Nullable Tls tls;
  private final SecureRandom random = new SecureRandom();

  /** The queue needs no limit: each dial by name waits for one lookup, and each caller waits for its dial. */
  private final ExecutorService lookups =
      Chores.threads("gradwire-lookup", LOOKUP_THREADS, Integer.MAX_VALUE);

  /** Separate from the lookups, so that a hanging name server cannot delay revoking a key. */
  private final ExecutorService rereads = Chores.thread("gradwire-allow-list", 1);

  // Only the transport's thread touches these.
  private final Map<Long, ChannelConnection> connections = new HashMap<>();
  private final Porch porch;
  private final Dialler dialler;
  private final Relays relays;
  private final Splices splices;

  /** Uses the pool of direct buffers that Netty shares within a JVM. */
  public NettyTransport(TransportSettings settings, Medium medium) {
    this(settings, medium, PooledByteBufAllocator.DEFAULT);
  }

  @SuppressWarnings("NullAway") // The components use this transport only after construction.
  public NettyTransport(TransportSettings settings, Medium medium, ByteBufAllocator allocator) {
    this.settings = settings;
    this.medium = medium;
    this.allocator = allocator;

    Clock clock =
        new Clock() {
          @Override
          public long nowNs() {
            return System.nanoTime();
          }

          @Override
          public void schedule(long delayNs, Runnable action) {
            NettyTransport.this.schedule(delayNs, action);
          }
        };
    pacer = new Pacer(clock);
    outer = emulate(settings.link(), settings.site().linkFile(), clock);
    inner = emulate(settings.site().inner(), null, clock);
    Identity identity = settings.trust().identity();
    tls = identity == null ? null : new Tls(identity, medium.usesNativeCode());
    loop = medium.newLoop();
    porch = new Porch(this);
    dialler = new Dialler(this, this::client, lookups);
    relays = new Relays(settings.relays(), dialler);
    splices = new Splices(settings.trust());
    if (!settings.relays().isEmpty()) {
      every(Relays.TICK, relays::tick);
    }
    AllowList allowed = settings.trust().allowed();
    if (allowed != null) {
      follow(allowed);
    }
  }

  private void follow(AllowList allowed) {
    schedule(
        REFRESH.toNanos(),
        () ->
            rereads.execute(
                () -> {
                  allowed.refresh();
                  execute(() -> follow(allowed));
                }));
  }

  private static @Nullable EmulatedLink emulate(
      @Nullable Link link, @Nullable Path file, Clock clock) {
    return link == null ? null : EmulatedLink.of(link, file, clock, new SplittableRandom());
  }

  @Override
  public InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor) {
    if (!settings.trust().reaches(address)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "will not listen on %s, beyond loopback, with no secret or key; %s",
              Addresses.format(address),
              Trust.REMEDY));
    }
    if (settings.trust().identity() == null
        && !address.getAddress().isLoopbackAddress()
        && servers.isEmpty()) {
      LOG.warn(
          "Listening beyond loopback without encryption or authentication, as GRADWIRE_INSECURE"
              + " allows");
    }
    ChannelFuture bound =
        medium
            .server()
            .group(loop.events())
            .childOption(ChannelOption.ALLOCATOR, allocator)
            .childHandler(greeter(acceptor))
            .bind(medium.toChannelAddress(address));
    if (!bound.awaitUninterruptibly(1, TimeUnit.MINUTES) || !bound.isSuccess()) {
      String reason =
          bound.isDone() ? Addresses.reason(bound.cause()) : "no answer from the system";
      throw new UncheckedIOException(
          "cannot listen on " + Addresses.format(address) + " (" + reason + ")",
          new IOException(bound.cause()));
    }
    servers.add(bound.channel());
    return address(bound.channel().localAddress());
  }

  /** Serves as a relay until the transport closes, and returns the bound address like {@link #listen}. */
  public InetSocketAddress relay(InetSocketAddress address) {
    every(Duration.ofSeconds(1), splices::tick);
    return listen(address, new RelayDesk(splices));
  }

  @Override
  public void dial(
      InetSocketAddress address, Party party, byte[] greeting, Connection.Listener listener) {
    Hello hello = Hello.of(settings, true, newToken(), greeting);
    dialler.dialHost(address, party, hello, listener);
  }

  @Override
  public void dialThroughRelay(
      String key, long name, byte[] greeting, Connection.Listener listener) {
    Way way = relays.to(key, name);
    Party party = Party.worker(key);
    Hello hello = Hello.of(settings, true, newToken(), greeting);
    execute(() -> open(way, party, new Dial(this, way, party, hello, listener)));
  }

  void open(Way way, Party party, Outgoing.Purpose purpose) {
    dialler.open(way, party, purpose);
  }

  private Bootstrap client() {
    return medium
        .client()
        .group(loop.events())
        .option(ChannelOption.ALLOCATOR, allocator)
        .option(
            ChannelOption.CONNECT_TIMEOUT_MILLIS,
            (int) Math.min(Integer.MAX_VALUE, settings.peerTimeout().toMillis()));
  }

  @Override
  public void answerTo(long name, @Nullable Acceptor acceptor) {
    execute(() -> relays.answerTo(name, acceptor));
  }

  @Override
  public void every(Duration pause, Runnable task) {
    loop.events()
        .scheduleWithFixedDelay(task, pause.toNanos(), pause.toNanos(), TimeUnit.NANOSECONDS);
  }

  private ChannelInitializer<Channel> greeter(Acceptor acceptor) {
    NettyTransport self = this;
    return new ChannelInitializer<>() {
      @Override
      protected void initChannel(Channel channel) {
        begin(new Incoming(self, Wire.on(self, channel, ""), acceptor));
      }
    };
  }

  /** Installs a handshake handler on its socket. Returns false if the transport is closing. */
  boolean begin(Opening opening) {
    opening.wire.channel.pipeline().addLast(opening);
    return porch.enter(opening);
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
  String ownFailure(Throwable failure) {
    LOG.debug("A connection failed", failure);
    return "was dropped by this worker: " + explain(failure);
  }

  private String explain(Throwable failure) {
    String reason = Addresses.reason(failure);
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

  /** Busy polling is used only without security settings, when all peers are on loopback, and without the emulator, whose timers must fire on time. */
  @Override
  public Crank crank() {
    boolean local = settings.trust().equals(Trust.NONE) && outer == null && inner == null;
    return local && medium instanceof TcpMedium ? loop : Crank.NONE;
  }

  @Override
  public void forgetRates() {
    execute(
        () -> {
          pacer.forget();
          connections.values().forEach(ChannelConnection::forgetRate);
        });
  }

  @Override
  public long bytesSent() {
    return sent.get();
  }

  @Override
  public long siteBytesSent() {
    return sentToSites.get();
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
          porch.close();
          relays.close();
          splices.close();
          connections.values().forEach(Connection::close);
          checkDrained();
        });
    loop.recall();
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
    loop.events()
        .shutdownGracefully(0, STOP_SECONDS, TimeUnit.SECONDS)
        .awaitUninterruptibly(STOP_SECONDS, TimeUnit.SECONDS);
    Chores.stop(lookups);
    Chores.stop(rereads);
    if (tls != null) {
      tls.close();
    }
  }

  Medium medium() {
    return medium;
  }

  @Override
  public TransportSettings settings() {
    return settings;
  }

  /** Returns null if there is no secret or key. */
  @Nullable Tls tls() {
    return tls;
  }

  Dialler dialler() {
    return dialler;
  }

  Porch porch() {
    return porch;
  }

  Splices splices() {
    return splices;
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

  InetSocketAddress address(@Nullable SocketAddress address) {
    return address == null ? new InetSocketAddress(0) : medium.fromChannelAddress(address);
  }

  /** Returns the emulated link towards a peer in this site, or null if there is none. */
  @Nullable EmulatedLink linkTo(String site) {
    return settings.site().holds(site) ? inner : outer;
  }

  TransportLoop loop() {
    return loop;
  }

  Pacer pacer() {
    return pacer;
  }

  void countSentToSites(int bytes) {
    sentToSites.addAndGet(bytes);
  }

  void countSent(int bytes) {
    sent.addAndGet(bytes);
  }

  void countReceived(int bytes) {
    received.addAndGet(bytes);
  }

  void opened(long token, ChannelConnection connection) {
    connections.put(token, connection);
  }

  void ended(long token) {
    connections.remove(token);
    checkDrained();
  }

  private void checkDrained() {
    if (closed.get() && connections.isEmpty()) {
      drained.countDown();
    }
  }

  /** Runs a task on the transport's thread, or drops it if that thread has stopped after a close. */
  void execute(Runnable task) {
    try {
      loop.events().execute(task);
    } catch (RejectedExecutionException e) {
      if (!closed.get()) {
        throw e;
      }
    }
  }

  void schedule(long delayNs, Runnable task) {
    if (!loop.events().isShuttingDown()) {
      loop.events().schedule(task, delayNs, TimeUnit.NANOSECONDS);
    }
  }
}
