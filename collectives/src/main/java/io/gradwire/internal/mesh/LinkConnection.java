package io.gradwire.internal.mesh;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import org.jspecify.annotations.Nullable;

/**
 * One connection or connection attempt of a {@link ReliableLink}. Its events are ignored while it
 * has no owner.
 */
final class LinkConnection implements Connection.Listener {
  @Nullable ReliableLink owner;
  @Nullable Connection connection;
  private boolean dropped;

  boolean isDropped() {
    return dropped;
  }

  /** Aborts the connection. The peer sees a broken path, not a graceful close. */
  void drop() {
    owner = null;
    dropped = true;
    if (connection != null) {
      connection.abort();
    }
  }

  @Override
  public void opened(Connection opened) {
    connection = opened;
    if (owner == null) {
      drop();
    } else {
      owner.onOpened(this);
    }
  }

  @Override
  public void received(InboundMessage message) {
    if (owner == null) {
      message.close();
    } else {
      owner.onMessage(this, message);
    }
  }

  @Override
  public void stalled(boolean silent) {
    if (owner != null) {
      owner.onStalled(this, silent);
    }
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    ReliableLink last = owner;
    owner = null;
    dropped = true;
    if (last != null) {
      last.onClosed(this, closeReason, reason);
    }
  }
}
