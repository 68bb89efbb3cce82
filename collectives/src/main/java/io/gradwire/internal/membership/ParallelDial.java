package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import org.jspecify.annotations.Nullable;

/** A direct and a relayed attempt to connect, which one listener sees as a single attempt. */
final class ParallelDial {
  final Route direct = new Route();
  final Route relayed = new Route();

  private final Connection.Listener listener;
  private @Nullable Route chosen;

  ParallelDial(Connection.Listener listener) {
    this.listener = listener;
  }

  final class Route implements Connection.Listener {
    private @Nullable CloseReason failure;
    private String failureText = "";

    @Override
    public void opened(Connection connection) {
      if (chosen == null) {
        chosen = this;
        listener.opened(connection);
      } else {
        connection.abort();
      }
    }

    @Override
    public void received(InboundMessage message) {
      if (chosen == this) {
        listener.received(message);
      } else {
        message.close();
      }
    }

    @Override
    public void stalled(boolean isStalled) {
      if (chosen == this) {
        listener.stalled(isStalled);
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      failure = closeReason;
      failureText = reason;
      if (chosen == this) {
        listener.closed(closeReason, reason);
      } else if (chosen == null && direct.failure != null && relayed.failure != null) {
        // A refusal shows that the node is gone only if the relay has not just been slow.
        Route decisive = relayed.failure == CloseReason.SILENT ? relayed : direct;
        listener.closed(requireNonNull(decisive.failure), decisive.failureText);
      }
    }
  }
}
