package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.Unpooled;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Puts a {@link Coordinator} on a transport. It runs on the transport's thread alone. */
final class CoordinatorServer implements Transport.Acceptor {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorServer.class);

  private final Coordinator coordinator;

  CoordinatorServer(int size) {
    coordinator = new Coordinator(size);
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    if (!(Control.decode(Unpooled.wrappedBuffer(greeting)) instanceof Control.Join join)) {
      throw new MalformedException("did not ask to join");
    }
    // A worker that advertises no host is reached where its connection came from.
    Applicant applicant = join.applicant();
    Endpoint address =
        applicant.address().or(connection.remoteAddress().getAddress().getHostAddress(), 0);
    Caller caller = new Caller(connection);
    coordinator.applied(
        caller,
        new Control.Join(
            join.size(), new Applicant(applicant.rank(), applicant.incarnation(), address)));
    return caller;
  }

  @Override
  public void refused(String reason) {
    LOG.warn("Turned away {}", reason);
    coordinator.turnedAway(reason.replace("this worker", "rank 0"));
  }

  private final class Caller implements Coordinator.Client, Connection.Listener {
    private final Connection connection;

    Caller(Connection connection) {
      this.connection = connection;
    }

    @Override
    public void tell(Control message) {
      // News of who is absent is outdated by the next, so it can be dropped for a slow reader.
      if (connection.isWritable() || !(message instanceof Control.Waiting)) {
        connection.send(Unpooled.wrappedBuffer(message.encode()));
        connection.flush();
      }
      if (message instanceof Control.Refusal || message instanceof Control.Busy) {
        connection.close();
      }
    }

    @Override
    public void received(Parcel parcel) {
      parcel.close();
      connection.close();
    }

    @Override
    public void closed(String reason) {
      coordinator.left(this);
    }
  }
}
