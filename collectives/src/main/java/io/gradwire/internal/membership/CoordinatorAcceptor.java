package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.DeferredJoin;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Reply;
import io.gradwire.internal.membership.CoordinatorMessage.StatusRequest;
import io.gradwire.internal.probe.ProbeResponder;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.Unpooled;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Accepts workers' connections and passes their messages to a {@link Coordinator}. One thread uses
 * it.
 *
 * @param guard runs each step of the coordinator, and handles a failure of the view store
 * @param probes answers {@code gradwire doctor}, or is null in a simulation
 */
public record CoordinatorAcceptor(
    CoordinatorService coordinator,
    String job,
    Consumer<Runnable> guard,
    @Nullable ProbeResponder probes)
    implements Transport.Acceptor {

  @Override
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    if (probes != null && ProbeResponder.isProbe(hello)) {
      return probes.accepted(connection);
    }
    CoordinatorMessage first = CoordinatorMessage.decode(Unpooled.wrappedBuffer(hello));
    WorkerConnection workerConnection = new WorkerConnection(connection);
    if (first instanceof Join join) {
      workerConnection.onJoin(join);
    } else if (first instanceof DeferredJoin) {
      workerConnection.awaitsJoin = true;
    } else if (first instanceof StatusRequest) {
      guard.accept(() -> workerConnection.send(coordinator.answerStatusRequest(job)));
      connection.close();
    } else {
      throw new MalformedMessageException("did not ask to join");
    }
    return workerConnection;
  }

  private final class WorkerConnection implements Coordinator.Client, Connection.Listener {
    private final Connection connection;

    /** Whether the next message must be the worker's request to join. */
    private boolean awaitsJoin;

    WorkerConnection(Connection connection) {
      this.connection = connection;
    }

    void onJoin(Join join) {
      // A worker that advertises no host is reached at the source address of its connection.
      MemberInfo memberInfo = join.memberInfo();
      HostPort address =
          memberInfo
              .address()
              .withDefaults(connection.remoteAddress().getAddress().getHostAddress(), 0);
      Join withAddress = join.from(memberInfo.withAddress(address).withKey(connection.key()));
      guard.accept(() -> coordinator.onJoin(this, withAddress));
    }

    @Override
    public void send(CoordinatorMessage message) {
      if (connection.isWritable()) {
        connection.send(Unpooled.wrappedBuffer(message.encode()));
        connection.flush();
      } else {
        // The worker has a megabyte of unread updates. It gets the latest state when it dials
        // again.
        connection.abort();
      }
    }

    @Override
    public void reject(Decision decision, String reason) {
      send(new Reply(decision, reason));
      connection.close();
    }

    @Override
    public void redirect(CoordinatorMessage.Redirect redirect) {
      send(redirect);
      connection.close();
    }

    @Override
    public void abort() {
      connection.abort();
    }

    @Override
    public void received(InboundMessage inbound) {
      try (inbound) {
        CoordinatorMessage message = CoordinatorMessage.decode(inbound.bytes());
        if (!awaitsJoin) {
          guard.accept(() -> coordinator.onMessage(this, message));
        } else if (message instanceof Join join) {
          awaitsJoin = false;
          onJoin(join);
        } else {
          throw new MalformedMessageException("did not ask to join");
        }
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      guard.accept(() -> coordinator.onDisconnect(this));
    }
  }
}
