package io.gradwire;

import io.gradwire.transport.internal.BusyPoller;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;

/** A worker's transport whose connections a test can reset, block or delay. */
final class DisconnectableTransport implements Transport {
  private final Transport inner;
  private final Queue<Connection> connections = new ConcurrentLinkedQueue<>();
  private final Queue<Runnable> delayedEvents = new ArrayDeque<>();
  private volatile boolean disconnected;
  private StreamId delayedStream;

  /** Gets a permit when a connection has closed while a stream is delayed. */
  final Semaphore delayedCloses = new Semaphore(0);

  /** Gets a permit when {@link #stallStateAt} has taken effect. */
  final Semaphore stalls = new Semaphore(0);

  private volatile ByteBuf stallMarker;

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

  /**
   * Holds back what arrives on one stream, and the ends of connections, until {@link #endDelay}.
   */
  synchronized void delay(StreamId stream) {
    delayedStream = stream;
  }

  /** Loses one connection's state stream, from the first message that contains these bytes. */
  void stallStateAt(ByteBuf marker) {
    stallMarker = marker;
  }

  synchronized void endDelay() {
    delayedStream = null;
    while (!delayedEvents.isEmpty()) {
      delayedEvents.remove().run();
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
        new Acceptor() {
          @Override
          public Connection.Listener accepted(Connection connection, byte[] hello) {
            if (disconnected) {
              throw new IllegalStateException("unplugged");
            }
            track(connection);
            return new InterceptingListener(acceptor.accepted(connection, hello));
          }

          @Override
          public PeerRole role() {
            return acceptor.role();
          }

          @Override
          public boolean isKnownKey(String key) {
            return acceptor.isKnownKey(key);
          }

          @Override
          public boolean allowsWithoutJob(byte[] hello) {
            return acceptor.allowsWithoutJob(hello);
          }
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
    inner.dial(address, expectedPeer, hello, new InterceptingListener(listener));
  }

  private final class InterceptingListener implements Connection.Listener {
    private final Connection.Listener listener;
    private boolean stateStalled;

    InterceptingListener(Connection.Listener listener) {
      this.listener = listener;
    }

    @Override
    public void opened(Connection connection) {
      track(connection);
      listener.opened(connection);
    }

    @Override
    public void received(InboundMessage message) {
      ByteBuf marker = stallMarker;
      if (marker != null && ByteBufUtil.indexOf(marker, message.bytes()) >= 0) {
        stallMarker = null;
        stateStalled = true;
        stalls.release();
      }
      if (stateStalled && message.stream() == StreamId.STATE) {
        message.close();
        return;
      }
      synchronized (DisconnectableTransport.this) {
        if (message.stream() == delayedStream) {
          delayedEvents.add(() -> listener.received(message));
          return;
        }
      }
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
      synchronized (DisconnectableTransport.this) {
        if (delayedStream != null) {
          delayedEvents.add(() -> listener.closed(closeReason, reason));
          delayedCloses.release();
          return;
        }
      }
      listener.closed(closeReason, reason);
    }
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
