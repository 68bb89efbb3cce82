package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Link;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.Pacer;
import io.gradwire.transport.internal.wan.Clock;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.ConnectTimeoutException;
import io.netty.channel.EventLoop;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** The transport: one thread, its listeners and connections, and the link that they share. */
@SuppressWarnings("FutureReturnValueIgnored") // Timers and closes have no result to wait for.
public final class NettyTransport implements Transport {
  private static final long STOP_SECONDS = 5;
  private static final int MEGABYTE = 1 << 20;

  private final TransportSettings settings;
  private final Medium medium;
  private final ByteBufAllocator allocator;
  private final EventLoopGroup group;
  private final EventLoop loop;
  private final @Nullable EmulatedLink outer;
  private final @Nullable EmulatedLink inner;
  private final Pacer pacer;
  private final AtomicLong sentToSites = new AtomicLong();
  private final AtomicLong sent = new AtomicLong();
  private final AtomicLong received = new AtomicLong();
  private final AtomicBoolean closed = new AtomicBoolean();
  private final CountDownLatch drained = new CountDownLatch(1);
  private final List<Channel> servers = new CopyOnWriteArrayList<>();

  /** Only the transport's thread touches it. */
  private final Set<ChannelConnection> connections = new HashSet<>();

  /** Uses the pool of direct buffers that Netty shares within a JVM. */
  public NettyTransport(TransportSettings settings, Medium medium) {
    this(settings, medium, PooledByteBufAllocator.DEFAULT);
  }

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
    group =
        new MultiThreadIoEventLoopGroup(
            1, new DefaultThreadFactory("gradwire-io", true), medium.ioHandlers());
    loop = group.next();
  }

  private static @Nullable EmulatedLink emulate(
      @Nullable Link link, @Nullable Path file, Clock clock) {
    return link == null ? null : EmulatedLink.of(link, file, clock, new SplittableRandom());
  }

  @Override
  public InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor) {
    ChannelFuture bound =
        medium
            .server()
            .group(group)
            .childOption(ChannelOption.ALLOCATOR, allocator)
            .childHandler(initializer(new Opening.Accepted(acceptor)))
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

  @Override
  public void dial(InetSocketAddress address, byte[] greeting, Connection.Listener listener) {
    medium
        .client()
        .group(group)
        .option(ChannelOption.ALLOCATOR, allocator)
        .option(
            ChannelOption.CONNECT_TIMEOUT_MILLIS,
            (int) Math.min(Integer.MAX_VALUE, settings.peerTimeout().toMillis()))
        .handler(initializer(new Opening.Dialled(greeting, listener)))
        .connect(medium.toChannelAddress(address))
        .addListener(
            connected -> {
              if (!connected.isSuccess()) {
                Throwable cause = connected.cause();
                String reason = Addresses.reason(cause).replaceFirst(": \\S*/\\S+$", "");
                boolean refused =
                    cause instanceof ConnectException
                        && !(cause instanceof ConnectTimeoutException);
                listener.closed(
                    refused ? Ending.REFUSED : Ending.UNREACHABLE,
                    "cannot be reached (" + reason + ")");
              }
            });
  }

  @Override
  public void every(Duration pause, Runnable task) {
    loop.scheduleWithFixedDelay(task, pause.toNanos(), pause.toNanos(), TimeUnit.NANOSECONDS);
  }

  private ChannelInitializer<Channel> initializer(Opening opening) {
    return new ChannelInitializer<>() {
      @Override
      protected void initChannel(Channel channel) {
        channel.pipeline().addLast(new ChannelConnection(NettyTransport.this, channel, opening));
      }
    };
  }

  @Override
  public ByteBuf allocate(int bytes) {
    try {
      return allocator.directBuffer(bytes);
    } catch (OutOfMemoryError e) {
      throw new IllegalStateException(explain(e), e);
    }
  }

  /** Words a failure of this worker's own. */
  String explain(Throwable failure) {
    String reason = Addresses.reason(failure);
    if (failure instanceof OutOfMemoryError && reason.toLowerCase(Locale.ROOT).contains("direct")) {
      // For each peer a window each way and a send queue, doubled for the pool's rounding; then the
      // pool's own chunks.
      long needed = 2L * settings.peers() * (2 * settings.windowBytes() / MEGABYTE + 3) + 32;
      return "direct memory ran out; gradwire needs up to %d MB of it besides your own buffers, so raise -XX:MaxDirectMemorySize (%s)"
          .formatted(needed, reason);
    }
    return reason;
  }

  @Override
  public void forgetRates() {
    execute(
        () -> {
          pacer.forget();
          connections.forEach(ChannelConnection::forgetRate);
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
          connections.forEach(Connection::close);
          checkDrained();
        });
    // An earlier interrupt must not cost the peers our last messages; only a new one ends the wait.
    boolean interrupted = Thread.interrupted();
    try {
      drained.await(linger.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }

    execute(() -> List.copyOf(connections).forEach(ChannelConnection::abandon));
    group
        .shutdownGracefully(0, STOP_SECONDS, TimeUnit.SECONDS)
        .awaitUninterruptibly(STOP_SECONDS, TimeUnit.SECONDS);
  }

  Medium medium() {
    return medium;
  }

  TransportSettings settings() {
    return settings;
  }

  /** The window of a connection that is about to open. */
  int windowBytes(Opening opening) {
    return opening instanceof Opening.Accepted accepted
            && connections.size() >= accepted.acceptor().roomyConnections()
        ? TransportSettings.MIN_WINDOW_BYTES
        : settings.windowBytes();
  }

  InetSocketAddress address(@Nullable SocketAddress address) {
    return address == null ? new InetSocketAddress(0) : medium.fromChannelAddress(address);
  }

  /** The emulated link towards a peer that names this site, if there is one. */
  @Nullable EmulatedLink linkTo(String site) {
    return settings.site().holds(site) ? inner : outer;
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

  void opened(ChannelConnection connection) {
    connections.add(connection);
    if (closed.get()) {
      connection.abandon();
    }
  }

  void ended(ChannelConnection connection) {
    connections.remove(connection);
    checkDrained();
  }

  private void checkDrained() {
    if (closed.get() && connections.isEmpty()) {
      drained.countDown();
    }
  }

  /** Runs a task on the transport's thread. Once that has stopped, nothing is left to act on. */
  void execute(Runnable task) {
    try {
      loop.execute(task);
    } catch (RejectedExecutionException e) {
      if (!closed.get()) {
        throw e;
      }
    }
  }

  void schedule(long delayNs, Runnable task) {
    if (!loop.isShuttingDown()) {
      loop.schedule(task, delayNs, TimeUnit.NANOSECONDS);
    }
  }
}
