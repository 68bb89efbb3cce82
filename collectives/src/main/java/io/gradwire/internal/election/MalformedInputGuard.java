package io.gradwire.internal.election;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Drops a connection that sends a malformed message, so that the node goes on without it. */
final class MalformedInputGuard implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(MalformedInputGuard.class);

  private final Connection connection;
  private Connection.@Nullable Listener listener;

  private MalformedInputGuard(Connection connection) {
    this.connection = connection;
  }

  /** {@code onHello} reads the connection's hello, and returns its listener. */
  static Connection.Listener accept(Connection connection, Supplier<Connection.Listener> onHello) {
    MalformedInputGuard guard = new MalformedInputGuard(connection);
    try {
      guard.listener = onHello.get();
    } catch (MalformedMessageException e) {
      guard.drop(e);
    }
    return guard;
  }

  private void drop(MalformedMessageException cause) {
    LOG.warn(
        "Dropped a peer at {} that {}",
        ErrorText.address(connection.remoteAddress()),
        cause.getMessage());
    connection.abort();
    closed(CloseReason.DROPPED, ErrorText.reason(cause));
  }

  @Override
  public void received(InboundMessage message) {
    if (listener == null) {
      message.close();
      return;
    }
    try {
      listener.received(message);
    } catch (MalformedMessageException e) {
      drop(e);
    }
  }

  @Override
  public void writable() {
    if (listener != null) {
      listener.writable();
    }
  }

  @Override
  public void stalled(boolean isStalled) {
    if (listener != null) {
      listener.stalled(isStalled);
    }
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    if (listener != null) {
      listener.closed(closeReason, reason);
      listener = null;
    }
  }
}
