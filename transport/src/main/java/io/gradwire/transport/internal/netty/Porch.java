package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Ending;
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

/** Tracks a transport's unfinished handshakes: it enforces their timeouts, and limits how many incoming ones there can be. At the limit, a new socket evicts one from the source address that has the most, so many idle sockets cannot keep a member from connecting. */
final class Porch {
  static final int MAX_STRANGERS = 512;

  private static final Logger LOG = LoggerFactory.getLogger(Porch.class);
  private static final long TICK_MS = 20;

  /** Keeps unauthenticated peers from flooding the log. */
  static final class Ration {
    private static final int LINES_A_MINUTE = 10;

    private long sinceNs = System.nanoTime();
    private int used;

    boolean mayLog() {
      if (System.nanoTime() - sinceNs > TimeUnit.MINUTES.toNanos(1)) {
        sinceNs = System.nanoTime();
        used = 0;
      }
      return used++ < LINES_A_MINUTE;
    }
  }

  final Ration refusals = new Ration();
  private final Ration drops = new Ration();
  private final NettyTransport transport;
  private final Set<Opening> all = new LinkedHashSet<>();
  private final Map<Long, Set<Incoming>> bySource = new HashMap<>();
  private int strangers;
  private boolean ticking;
  private boolean closed;

  Porch(NettyTransport transport) {
    this.transport = transport;
  }

  /** Starts tracking a handshake. Returns false, after failing it, if the transport is closing. */
  boolean enter(Opening opening) {
    all.add(opening);
    if (opening instanceof Incoming incoming) {
      if (strangers == MAX_STRANGERS) {
        makeRoom();
      }
      strangers++;
      bySource.computeIfAbsent(sourceOf(incoming), some -> new LinkedHashSet<>()).add(incoming);
    }
    if (closed) {
      close();
    } else if (!ticking) {
      tickLater();
    }
    return !closed;
  }

  private void makeRoom() {
    Set<Incoming> crowd = Collections.max(bySource.values(), Comparator.comparingInt(Set::size));
    crowd.stream()
        .filter(Incoming::isMute)
        .findFirst()
        .orElse(crowd.iterator().next())
        .fail(Ending.BROKEN, "was disconnected because too many handshakes are pending");
  }

  /** Groups IPv6 addresses by their /64 prefix, since one subscriber has a whole /64. */
  private static long sourceOf(Incoming incoming) {
    ByteBuffer address = ByteBuffer.wrap(incoming.wire.remote.getAddress().getAddress());
    return address.remaining() > Integer.BYTES ? address.getLong() : address.getInt();
  }

  void leave(Opening opening) {
    if (all.remove(opening) && opening instanceof Incoming incoming) {
      strangers--;
      bySource.computeIfPresent(
          sourceOf(incoming),
          (source, crowd) -> crowd.remove(incoming) && crowd.isEmpty() ? null : crowd);
    }
  }

  private void tickLater() {
    ticking = !all.isEmpty();
    if (ticking) {
      transport.schedule(
          TimeUnit.MILLISECONDS.toNanos(TICK_MS),
          () -> {
            try {
              List.copyOf(all).forEach(opening -> opening.tick(TICK_MS));
            } finally {
              tickLater();
            }
          });
    }
  }

  void dropped(Wire wire, String reason) {
    if (!closed && drops.mayLog()) {
      LOG.warn("Dropped a connection from {}, which {}", Addresses.format(wire.remote), reason);
    }
  }

  void close() {
    closed = true;
    List.copyOf(all).forEach(opening -> opening.fail(Ending.DROPPED, ChannelConnection.ABANDONED));
  }
}
