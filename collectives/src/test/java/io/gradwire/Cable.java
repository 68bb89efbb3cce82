package io.gradwire;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Crank;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** A worker's transport whose connections a test can reset or block. */
final class Cable implements Transport {
  private final Transport inner;
  private final Queue<Connection> connections = new ConcurrentLinkedQueue<>();
  private volatile boolean unplugged;

  Cable(Transport inner) {
    this.inner = inner;
  }

  void cut() {
    for (Connection each = connections.poll(); each != null; each = connections.poll()) {
      each.abort();
    }
  }

  void setUnplugged(boolean now) {
    unplugged = now;
    if (now) {
      cut();
    }
  }

  private void track(Connection connection) {
    connections.add(connection);
    if (unplugged) {
      cut();
    }
  }

  @Override
  public InetSocketAddress listen(InetSocketAddress address, Acceptor acceptor) {
    return inner.listen(
        address,
        (connection, greeting) -> {
          if (unplugged) {
            throw new IllegalStateException("unplugged");
          }
          track(connection);
          return acceptor.accepted(connection, greeting);
        });
  }

  @Override
  public void dial(
      InetSocketAddress address, Party party, byte[] greeting, Connection.Listener listener) {
    if (unplugged) {
      listener.closed(Ending.UNREACHABLE, "cannot be reached");
      return;
    }
    inner.dial(
        address,
        party,
        greeting,
        new Connection.Listener() {
          @Override
          public void opened(Connection connection) {
            track(connection);
            listener.opened(connection);
          }

          @Override
          public void received(Parcel parcel) {
            listener.received(parcel);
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
          public void closed(Ending ending, String reason) {
            listener.closed(ending, reason);
          }
        });
  }

  @Override
  public void answerTo(long name, Acceptor acceptor) {
    inner.answerTo(name, acceptor);
  }

  @Override
  public void dialThroughRelay(
      String key, long name, byte[] greeting, Connection.Listener listener) {
    inner.dialThroughRelay(key, name, greeting, listener);
  }

  @Override
  public TransportSettings settings() {
    return inner.settings();
  }

  @Override
  public void every(Duration pause, Runnable task) {
    inner.every(pause, task);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return inner.allocate(bytes);
  }

  @Override
  public Crank crank() {
    return inner.crank();
  }

  @Override
  public void forgetRates() {
    inner.forgetRates();
  }

  @Override
  public long bytesSent() {
    return inner.bytesSent();
  }

  @Override
  public long siteBytesSent() {
    return inner.siteBytesSent();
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
