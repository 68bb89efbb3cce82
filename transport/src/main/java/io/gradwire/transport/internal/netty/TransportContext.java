package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.TimerClock;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.emulator.EmulatedLink;
import io.gradwire.transport.internal.pacing.ConnectionPacer;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What all sockets and connections of a {@link NettyTransport} share: the event loop, buffers, TLS,
 * the pacer, the emulated links and the byte counts.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A timer has no result to wait for.
final class TransportContext implements TimerClock {
  private static final Logger LOG = LoggerFactory.getLogger(TransportContext.class);
  private static final int MEGABYTE = 1 << 20;
  private static final long STOP_SECONDS = 5;

  final TransportSettings settings;
  final ChannelProvider channelProvider;
  final ByteBufAllocator allocator;
  final TransportEventLoop loop;

  /** Null if there is no secret or key. */
  final @Nullable TlsContext tls;

  final AtomicLong sent = new AtomicLong();
  final AtomicLong crossSiteSent = new AtomicLong();
  final AtomicLong received = new AtomicLong();
  final AtomicBoolean closed = new AtomicBoolean();

  /** Opens when the transport is closing and its last connection has ended. */
  final CountDownLatch drained = new CountDownLatch(1);

  // Only the transport's thread touches these.
  final Map<Long, ChannelConnection> connectionsByToken = new HashMap<>();
  final ConnectionPacer pacer;
  final HandshakeLimiter handshakeLimiter;
  final SocketConnector connector;
  final RelayPipeRegistry relayPipes;
  private final @Nullable EmulatedLink outerLink;
  private final @Nullable EmulatedLink innerLink;
  private final SecureRandom random = new SecureRandom();

  @SuppressWarnings("NullAway") // The components use this context only after construction.
  TransportContext(
      TransportSettings settings, ChannelProvider channelProvider, ByteBufAllocator allocator) {
    this.settings = settings;
    this.channelProvider = channelProvider;
    this.allocator = allocator;
    pacer = new ConnectionPacer(this);
    outerLink = emulate(settings.link(), settings.site().linkFile());
    innerLink = emulate(settings.site().innerLink(), null);
    KeyIdentity identity = settings.trust().identity();
    tls = identity == null ? null : new TlsContext(identity, channelProvider.usesNativeCode);
    loop = channelProvider.newLoop();
    handshakeLimiter = new HandshakeLimiter(this);
    connector = new SocketConnector(this);
    relayPipes = new RelayPipeRegistry(settings.trust());
  }

  /** See {@link Transport#allocate}. */
  ByteBuf allocate(int bytes) {
    try {
      return allocator.directBuffer(bytes);
    } catch (OutOfMemoryError e) {
      throw new IllegalStateException(explain(e), e);
    }
  }

  Hello newHello(boolean fullWindow, byte[] payload) {
    return Hello.of(settings, fullWindow, random.nextLong(), payload);
  }

  private @Nullable EmulatedLink emulate(@Nullable LinkProfile link, @Nullable Path file) {
    return link == null ? null : EmulatedLink.of(link, file, this, new SplittableRandom());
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

  /** Installs a handshake handler on its socket. Returns false if the transport is closing. */
  boolean beginHandshake(HandshakeHandler handshake) {
    handshake.socket.channel.pipeline().addLast(handshake);
    return handshakeLimiter.add(handshake);
  }

  /** Returns the emulated link towards a peer in this site, or null if there is none. */
  @Nullable EmulatedLink linkTo(String site) {
    return settings.site().matches(site) ? innerLink : outerLink;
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

  void checkDrained() {
    if (closed.get() && connectionsByToken.isEmpty()) {
      drained.countDown();
    }
  }

  @Override
  public long nowNs() {
    return System.nanoTime();
  }

  @Override
  public void schedule(long delayNs, Runnable task) {
    if (!loop.eventLoop().isShuttingDown()) {
      loop.eventLoop().schedule(task, delayNs, TimeUnit.NANOSECONDS);
    }
  }

  /** Ends the remaining connections, and frees the threads. */
  void stop() {
    execute(
        () -> {
          for (ChannelConnection connection : List.copyOf(connectionsByToken.values())) {
            connection.end(CloseReason.DROPPED, ChannelConnection.ABANDONED);
          }
        });
    loop.eventLoop()
        .shutdownGracefully(0, STOP_SECONDS, TimeUnit.SECONDS)
        .awaitUninterruptibly(STOP_SECONDS, TimeUnit.SECONDS);
    connector.close();
    if (tls != null) {
      tls.close();
    }
  }
}
