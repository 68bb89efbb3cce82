package io.gradwire.internal.group;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Tracks a sub-group's connections, so that they can be closed without closing the transport that
 * they share with other groups. Any thread may use it.
 */
final class SubgroupConnections {
  private final Set<Connection> open = new HashSet<>();

  /**
   * Wraps a dial's listener, so that its connection is tracked from the handshake until it closes.
   */
  Connection.Listener trackDialled(Connection.Listener target) {
    return new TrackingListener(target, null);
  }

  /** Wraps an acceptor, so that its connections are tracked. */
  Transport.Acceptor trackAccepted(Transport.Acceptor target) {
    return (connection, hello) -> {
      add(connection);
      return new TrackingListener(target.accepted(connection, hello), connection);
    };
  }

  private synchronized void add(Connection connection) {
    open.add(connection);
  }

  private synchronized void remove(@Nullable Connection connection) {
    open.remove(connection);
    notifyAll();
  }

  /**
   * Closes the connections gracefully, waits up to {@code linger} for the peers to see that, and
   * aborts the rest.
   */
  synchronized void close(Duration linger) {
    List.copyOf(open).forEach(Connection::close);
    long deadlineNs = System.nanoTime() + linger.toNanos();
    try {
      for (long leftNs = linger.toNanos();
          leftNs > 0 && !open.isEmpty();
          leftNs = deadlineNs - System.nanoTime()) {
        TimeUnit.NANOSECONDS.timedWait(this, leftNs);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    List.copyOf(open).forEach(Connection::abort);
  }

  private final class TrackingListener implements Connection.Listener {
    private final Connection.Listener target;
    private @Nullable Connection connection;

    TrackingListener(Connection.Listener target, @Nullable Connection connection) {
      this.target = target;
      this.connection = connection;
    }

    @Override
    public void opened(Connection opened) {
      connection = opened;
      add(opened);
      target.opened(opened);
    }

    @Override
    public void received(InboundMessage message) {
      target.received(message);
    }

    @Override
    public void writable() {
      target.writable();
    }

    @Override
    public void stalled(boolean silent) {
      target.stalled(silent);
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      remove(connection);
      target.closed(closeReason, reason);
    }
  }
}
