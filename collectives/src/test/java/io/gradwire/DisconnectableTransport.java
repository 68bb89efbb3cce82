package io.gradwire;

import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** A worker's transport whose connections a test can reset or block. */
final class DisconnectableTransport implements Transport {
  private final Transport inner;
  private final Queue<Connection> connections = new ConcurrentLinkedQueue<>();
  private volatile boolean disconnected;

  DisconnectableTransport(Transport inner) {
    this.inner = inner;
  }

  void resetConnections() {
    for (Connection each = connections.poll(); each != null; each = connections.poll()) {
      each.abort();
    }
  }

  void setDisconnected(boolean disconnect) {
    disconnected = disconnect;
    if (disconnect) {
      resetConnections();
    }
  }

  private void track(Connection connection) {
    connections.add(connection);
    if (disconnected) {
      resetConnections();
    }
  }

  @Override
  public InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor) {
    return inner.listen(
        address,
        (connection, hello) -> {
          if (disconnected) {
            throw new IllegalStateException("unplugged");
          }
          track(connection);
          return acceptor.accepted(connection, hello);
        });
  }

  @Override
  public void dial(
      InetSocketAddress address,
      ExpectedPeer expectedPeer,
      byte[] hello,
      Connection.Listener listener) {
    if (disconnected) {
      listener.closed(CloseReason.UNREACHABLE, "cannot be reached");
      return;
    }
    inner.dial(
        address,
        expectedPeer,
        hello,
        new Connection.Listener() {
          @Override
          public void opened(Connection connection) {
            track(connection);
            listener.opened(connection);
          }

          @Override
          public void received(InboundMessage message) {
            listener.received(message);
          }

          @Override
          public void writable() {
            listener.writable();
          }

          @Override
          public void stalled(boolean silent) {
            listener.stalled(silent);
          }

          @Override
          public void closed(CloseReason closeReason, String reason) {
            listener.closed(closeReason, reason);
          }
        });
  }

  @Override
  public void listenViaRelays(long name, Acceptor acceptor) {
    inner.listenViaRelays(name, acceptor);
  }

  @Override
  public void dialThroughRelay(String key, long name, byte[] hello, Connection.Listener listener) {
    inner.dialThroughRelay(key, name, hello, listener);
  }

  @Override
  public TransportSettings settings() {
    return inner.settings();
  }

  @Override
  public void schedulePeriodic(Duration pause, Runnable task) {
    inner.schedulePeriodic(pause, task);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return inner.allocate(bytes);
  }

  @Override
  public BusyPoller busyPoller() {
    return inner.busyPoller();
  }

  @Override
  public void resetRateEstimates() {
    inner.resetRateEstimates();
  }

  @Override
  public long bytesSent() {
    return inner.bytesSent();
  }

  @Override
  public long crossSiteBytesSent() {
    return inner.crossSiteBytesSent();
  }

  @Override
  public long bytesReceived() {
    return inner.bytesReceived();
  }

  @Override
  public void close(Duration linger) {
    inner.close(linger);
  }
}
