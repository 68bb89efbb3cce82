package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.trust.Role;
import io.netty.buffer.Unpooled;
import java.util.Arrays;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Accepts workers' connections and passes their messages to a {@link Coordinator}. One thread uses it. */
public final class CoordinatorPort implements Transport.Acceptor {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorPort.class);

  private final Coordinator coordinator;
  private final String job;
  private final Consumer<Runnable> guard;

  /** {@code guard} runs each step of the coordinator, and handles a failure of the view store. */
  public CoordinatorPort(Coordinator coordinator, String job, Consumer<Runnable> guard) {
    this.coordinator = coordinator;
    this.job = job;
    this.guard = guard;
  }

  @Override
  public Role role() {
    return Role.COORDINATOR;
  }

  @Override
  public boolean isOpenToAll(byte[] greeting) {
    return Arrays.equals(greeting, new Control.Query().encode());
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    Control first = Control.decode(Unpooled.wrappedBuffer(greeting));
    Caller caller = new Caller(connection);
    if (first instanceof Control.Join join) {
      caller.apply(join);
    } else if (first instanceof Control.Preface) {
      caller.applies = true;
    } else if (first instanceof Control.Query) {
      guard.accept(() -> caller.tell(coordinator.status(job)));
      connection.close();
    } else {
      throw new MalformedException("did not ask to join");
    }
    return caller;
  }

  @Override
  public void refused(String reason) {
    LOG.warn("Turned away {}", reason);
    guard.accept(() -> coordinator.turnedAway(reason.replace("this worker", "the coordinator")));
  }

  /** Only logs: an unauthenticated peer must not be able to shorten the wait of a group that is forming. */
  @Override
  public void barred(String reason) {
    LOG.warn("Turned away {}", reason);
  }

  private final class Caller implements Coordinator.Client, Connection.Listener {
    private final Connection connection;

    /** Whether the next message must be the worker's request to join. */
    private boolean applies;

    Caller(Connection connection) {
      this.connection = connection;
    }

    void apply(Control.Join join) {
      // A worker that advertises no host is reached at the source address of its connection.
      Applicant applicant = join.applicant();
      Endpoint address =
          applicant.address().or(connection.remoteAddress().getAddress().getHostAddress(), 0);
      Control.Join located =
          new Control.Join(
              join.terms(),
              applicant.at(address).withKey(connection.key()),
              join.returning(),
              join.view(),
              join.founder(),
              join.peerTimeoutNs(),
              join.joinTimeoutNs(),
              join.predecessor());
      guard.accept(() -> coordinator.applied(this, located));
    }

    @Override
    public void tell(Control message) {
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
    public void dismiss(Control.Verdict verdict, String reason) {
      tell(new Control.Answer(verdict, reason));
      connection.close();
    }

    @Override
    public void drop() {
      connection.abort();
    }

    @Override
    public void received(Parcel parcel) {
      try (parcel) {
        Control message = Control.decode(parcel.bytes());
        if (!applies) {
          guard.accept(() -> coordinator.heard(this, message));
        } else if (message instanceof Control.Join join) {
          applies = false;
          apply(join);
        } else {
          throw new MalformedException("did not ask to join");
        }
      }
    }

    @Override
    public void closed(Ending ending, String reason) {
      guard.accept(() -> coordinator.hungUp(this));
    }
  }
}
