package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.RelayMessage.Kind;
import io.gradwire.transport.internal.trust.PeerRole;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The control side of a relay: it registers workers, looks them up, and issues tickets for relayed
 * sockets. Workers register again after a restart, so nothing is stored.
 */
public final class RelayServer implements Transport.Acceptor {
  private static final Logger LOG = LoggerFactory.getLogger(RelayServer.class);
  private static final int MAX_WORKERS = 8192;

  /** A worker registers one ID for each of its groups. */
  private static final int MAX_IDS_PER_WORKER = 2048;

  /** Reserves a pipe between two workers. */
  public interface TicketIssuer {
    /** Returns the caller's ticket and the callee's, or an empty list if the relay is full. */
    List<byte[]> issue(String callerKey, String calleeKey);
  }

  /**
   * An ID is scoped to the key that registered it, so no worker can receive another's connections.
   */
  private record Registration(String key, long relayId) {}

  private final TicketIssuer ticketIssuer;
  private final Map<Registration, WorkerSession> directory = new HashMap<>();
  private final Map<Long, WorkerSession> sessions = new HashMap<>();
  private long lastSessionId;

  public RelayServer(TicketIssuer ticketIssuer) {
    this.ticketIssuer = ticketIssuer;
  }

  @Override
  public PeerRole role() {
    return PeerRole.RELAY;
  }

  /** Control connections carry only small messages. */
  @Override
  public int maxFullWindowConnections() {
    return 0;
  }

  @Override
  public void refused(String reason) {
    LOG.warn("Turned away {}", reason);
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] helloPayload) {
    WorkerSession session = new WorkerSession(connection, ++lastSessionId);
    if (sessions.size() < MAX_WORKERS
        && RelayMessage.HELLO_PAYLOAD.equals(new String(helloPayload, UTF_8))) {
      sessions.put(session.sessionId, session);
    } else {
      connection.abort();
    }
    return session;
  }

  private final class WorkerSession implements Connection.Listener {
    private final Connection connection;
    private final long sessionId;
    private final Set<Registration> registrations = new HashSet<>();

    WorkerSession(Connection connection, long sessionId) {
      this.connection = connection;
      this.sessionId = sessionId;
    }

    @Override
    public void received(InboundMessage message) {
      RelayMessage relayMessage = RelayMessage.read(message);
      if (relayMessage == null || registrations.size() > MAX_IDS_PER_WORKER) {
        connection.abort();
        return;
      }
      Registration ownRegistration = new Registration(connection.key(), relayMessage.relayId());
      switch (relayMessage.kind()) {
        case REGISTER -> {
          registrations.add(ownRegistration);
          directory.put(ownRegistration, this);
        }
        case WITHDRAW -> {
          registrations.remove(ownRegistration);
          directory.remove(ownRegistration, this);
        }
        case PROBE -> {
          WorkerSession caller = sessions.get(relayMessage.relayId());
          if (caller != null) {
            new RelayMessage(Kind.FOUND, relayMessage.requestId(), 0).sendOn(caller.connection);
          }
        }
        case FIND, OPEN -> routeRequest(relayMessage);
        default -> connection.abort();
      }
    }

    private void routeRequest(RelayMessage message) {
      WorkerSession callee =
          directory.get(new Registration(new String(message.payload(), UTF_8), message.relayId()));
      if (callee == null) {
        new RelayMessage(Kind.MISSING, message.requestId(), 0).sendOn(connection);
      } else if (message.kind() == Kind.FIND) {
        new RelayMessage(Kind.PROBE, message.requestId(), sessionId).sendOn(callee.connection);
      } else {
        List<byte[]> ticketPair = ticketIssuer.issue(connection.key(), callee.connection.key());
        new RelayMessage(
                Kind.TICKET,
                message.requestId(),
                0,
                ticketPair.isEmpty() ? new byte[0] : ticketPair.get(0))
            .sendOn(connection);
        if (!ticketPair.isEmpty()) {
          new RelayMessage(Kind.INCOMING, 0, message.relayId(), ticketPair.get(1))
              .sendOn(callee.connection);
        }
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      sessions.remove(sessionId);
      registrations.forEach(registration -> directory.remove(registration, this));
    }
  }
}
