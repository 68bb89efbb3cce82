package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.ErrorText;
import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Tracks a transport's unfinished handshakes: it enforces their timeouts, and limits how many
 * incoming ones there can be. At the limit, a new socket evicts one from the source address that
 * has the most, so many idle sockets cannot keep a member from connecting.
 */
final class HandshakeLimiter {
  static final int MAX_UNAUTHENTICATED = 512;

  private static final Logger LOG = LoggerFactory.getLogger(HandshakeLimiter.class);
  private static final long TICK_MS = 20;

  /** Keeps unauthenticated peers from flooding the log. */
  static final class LogRateLimiter {
    private static final int LINES_PER_MINUTE = 10;

    private long sinceNs = System.nanoTime();
    private int used;

    boolean mayLog() {
      if (System.nanoTime() - sinceNs > TimeUnit.MINUTES.toNanos(1)) {
        sinceNs = System.nanoTime();
        used = 0;
      }
      return used++ < LINES_PER_MINUTE;
    }
  }

  final LogRateLimiter refusalLog = new LogRateLimiter();
  private final LogRateLimiter dropLog = new LogRateLimiter();
  private final TransportContext transport;
  private final Set<HandshakeHandler> handshakes = new LinkedHashSet<>();
  private final Map<Long, Set<ServerHandshake>> bySource = new HashMap<>();
  private int unauthenticated;
  private boolean ticking;
  private boolean closed;

  HandshakeLimiter(TransportContext transport) {
    this.transport = transport;
  }

  /** Starts tracking a handshake. Returns false, after failing it, if the transport is closing. */
  boolean add(HandshakeHandler handshake) {
    handshakes.add(handshake);
    if (handshake instanceof ServerHandshake serverHandshake) {
      if (unauthenticated == MAX_UNAUTHENTICATED) {
        evictOne();
      }
      unauthenticated++;
      bySource
          .computeIfAbsent(sourceOf(serverHandshake), unused -> new LinkedHashSet<>())
          .add(serverHandshake);
    }
    if (closed) {
      close();
    } else if (!ticking) {
      scheduleTick();
    }
    return !closed;
  }

  private void evictOne() {
    Set<ServerHandshake> sameSource =
        Collections.max(bySource.values(), Comparator.comparingInt(Set::size));
    sameSource.stream()
        .filter(ServerHandshake::isAwaitingFirstByte)
        .findFirst()
        .orElse(sameSource.iterator().next())
        .fail(CloseReason.BROKEN, "was disconnected because too many handshakes are pending");
  }

  /** Groups IPv6 addresses by their /64 prefix, since one subscriber has a whole /64. */
  private static long sourceOf(ServerHandshake serverHandshake) {
    ByteBuffer address = ByteBuffer.wrap(serverHandshake.socket.remote.getAddress().getAddress());
    return address.remaining() > Integer.BYTES ? address.getLong() : address.getInt();
  }

  void remove(HandshakeHandler handshake) {
    if (handshakes.remove(handshake) && handshake instanceof ServerHandshake serverHandshake) {
      unauthenticated--;
      bySource.computeIfPresent(
          sourceOf(serverHandshake),
          (source, sameSource) ->
              sameSource.remove(serverHandshake) && sameSource.isEmpty() ? null : sameSource);
    }
  }

  private void scheduleTick() {
    ticking = !handshakes.isEmpty();
    if (ticking) {
      transport.schedule(
          TimeUnit.MILLISECONDS.toNanos(TICK_MS),
          () -> {
            try {
              List.copyOf(handshakes).forEach(handshake -> handshake.tick(TICK_MS));
            } finally {
              scheduleTick();
            }
          });
    }
  }

  void logDropped(MeteredSocket socket, String reason) {
    if (!closed && dropLog.mayLog()) {
      LOG.warn("Dropped a connection from {}, which {}", ErrorText.address(socket.remote), reason);
    }
  }

  void close() {
    closed = true;
    List.copyOf(handshakes)
        .forEach(handshake -> handshake.fail(CloseReason.DROPPED, ChannelConnection.ABANDONED));
  }
}
