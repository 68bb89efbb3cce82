package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.Outbox;
import io.gradwire.internal.membership.Rendezvous;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.ByteBuf;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** The network as the protocol sees it: the other members' connections, by index in the view. */
final class Peers implements Outbox {
  private final @Nullable Transport transport;
  private final List<Integer> ranks;
  private final Map<Integer, Connection> connections;

  /** A world of one has no transport. */
  Peers(@Nullable Transport transport, Rendezvous rendezvous) {
    this.transport = transport;
    ranks = rendezvous.roster().ranks();
    connections = rendezvous.connections();
  }

  private Connection connection(int member) {
    return requireNonNull(connections.get(ranks.get(member)));
  }

  int indexOf(int rank) {
    return Collections.binarySearch(ranks, rank);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return requireNonNull(transport).allocate(bytes);
  }

  @Override
  public boolean isWritable(int member) {
    return connection(member).isWritable();
  }

  @Override
  public void send(int member, ByteBuf message) {
    connection(member).send(message);
  }

  @Override
  public void flush() {
    connections.values().forEach(Connection::flush);
  }

  long bytesSent() {
    return transport == null ? 0 : transport.bytesSent();
  }

  /** Starts saying goodbye, without waiting. */
  void hangUp() {
    connections.values().forEach(Connection::close);
  }

  void close(Duration linger) {
    if (transport != null) {
      transport.close(linger);
    }
  }
}
