package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.IntFunction;
import java.util.stream.Stream;

/**
 * One connection to each other member. The higher rank of a pair dials, and greets with its rank
 * and the other's incarnation, which only a member of the view can know.
 */
final class Mesh implements Transport.Acceptor {
  private static final int GREETING_BYTES = 1 + Integer.BYTES + Long.BYTES;
  private static final byte PEER = 16;

  private final Applicant self;
  private final IntFunction<Connection.Listener> listeners;
  private final List<CompletableFuture<Connection>> connections;

  Mesh(Applicant self, int size, IntFunction<Connection.Listener> listeners) {
    this.self = self;
    this.listeners = listeners;
    connections = Stream.generate(CompletableFuture<Connection>::new).limit(size).toList();
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    Fields in = new Fields(Unpooled.wrappedBuffer(greeting));
    int kind = in.u8();
    int rank = in.i32();
    boolean member =
        kind == PEER
            && in.i64() == self.incarnation()
            && rank > self.rank()
            && rank < connections.size();
    if (!member || !connections.get(rank).complete(connection)) {
      throw new MalformedException("is not a member of this group");
    }
    return listeners.apply(rank);
  }

  /** Stops waiting for a rank that has gone. */
  void left(int rank) {
    if (rank > self.rank() && rank < connections.size()) {
      connections
          .get(rank)
          .completeExceptionally(new IOException("left before it had connected; see its log"));
    }
  }

  /** Dials the lower ranks, waits for the higher ones, and returns the connections by rank. */
  Map<Integer, Connection> connect(Transport transport, Roster roster, Duration timeout)
      throws InterruptedException {
    long deadlineNs = System.nanoTime() + timeout.toNanos();
    Map<Applicant, CompletableFuture<Connection>> pending = new LinkedHashMap<>();
    for (Applicant peer : roster.members()) {
      if (peer.rank() != self.rank()) {
        pending.put(
            peer, peer.rank() < self.rank() ? dial(transport, peer) : connections.get(peer.rank()));
      }
    }
    Map<Integer, Connection> connected = new HashMap<>();
    for (Map.Entry<Applicant, CompletableFuture<Connection>> entry : pending.entrySet()) {
      Applicant peer = entry.getKey();
      try {
        connected.put(
            peer.rank(),
            entry.getValue().get(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS));
      } catch (ExecutionException e) {
        throw failure(peer, Addresses.reason(requireNonNull(e.getCause())));
      } catch (TimeoutException e) {
        throw failure(peer, "did not connect within " + Quantities.format(timeout));
      }
    }
    return connected;
  }

  private CompletableFuture<Connection> dial(Transport transport, Applicant peer) {
    ByteBuffer greeting = ByteBuffer.allocate(GREETING_BYTES).order(ByteOrder.LITTLE_ENDIAN);
    greeting.put(PEER).putInt(self.rank()).putLong(peer.incarnation());
    try {
      return transport.dial(
          peer.address().resolve(), greeting.array(), listeners.apply(peer.rank()));
    } catch (UnknownHostException e) {
      return CompletableFuture.failedFuture(
          new IOException("has a host name that does not resolve"));
    }
  }

  private GroupLostException failure(Applicant peer, String reason) {
    return new GroupLostException(
        "the group did not form: %s %s; higher ranks must be able to dial rank %d, so check its firewall, GRADWIRE_BIND and GRADWIRE_ADVERTISE"
            .formatted(peer, reason, Math.min(peer.rank(), self.rank())));
  }
}
