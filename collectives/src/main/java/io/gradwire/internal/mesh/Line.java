package io.gradwire.internal.mesh;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import org.jspecify.annotations.Nullable;

/** One connection or connection attempt of a {@link Tether}. Its events are ignored while it has no owner. */
final class Line implements Connection.Listener {
  @Nullable Tether owner;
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
      owner.opened(this);
    }
  }

  @Override
  public void received(Parcel parcel) {
    if (owner == null) {
      parcel.close();
    } else {
      owner.received(this, parcel);
    }
  }

  @Override
  public void stalled(boolean silent) {
    if (owner != null) {
      owner.stalled(this, silent);
    }
  }

  @Override
  public void closed(Ending ending, String reason) {
    Tether last = owner;
    owner = null;
    dropped = true;
    if (last != null) {
      last.closed(this, ending, reason);
    }
  }
}
