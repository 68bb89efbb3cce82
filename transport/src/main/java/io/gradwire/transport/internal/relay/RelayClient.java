package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.RelayMessage.Kind;
import java.net.InetSocketAddress;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * A worker's client for all its relays. To reach a peer it sends a probe through every relay at
 * once, and uses the relay that answers first. That relay is alive, and gives the pair the shortest
 * round trip.
 */
public final class RelayClient {
  /** The interval at which {@link #tick} must be called. */
  public static final Duration TICK = Duration.ofMillis(100);

  private static final int TIMEOUT_TICKS = 50;

  /**
   * The remaining timeout once one relay has reported the peer unknown, since the others may be
   * frozen.
   */
  private static final int TIMEOUT_AFTER_MISS_TICKS = 10;

  /** The operations that the client needs from the transport. */
  public interface Connector {
    /** Resolves the address and dials it. */
    void dialRelay(InetSocketAddress address, byte[] helloPayload, Connection.Listener listener);

    /**
     * Opens a socket to the relay with a ticket, and runs the accepting side of the handshake on
     * it.
     */
    void acceptViaRelay(
        InetSocketAddress address, byte[] ticket, String relay, Transport.Acceptor acceptor);
  }

  private final Connector connector;
  private final List<RelayControlConnection> relays = new ArrayList<>();
  private final Map<Long, Transport.Acceptor> acceptors = new HashMap<>();
  private final Map<Long, TicketRequest> requests = new HashMap<>();
  private final SecureRandom random = new SecureRandom();
  private boolean closed;

  public RelayClient(List<InetSocketAddress> addresses, Connector connector) {
    this.connector = connector;
    addresses.forEach(address -> relays.add(new RelayControlConnection(address, this)));
  }

  Connector connector() {
    return connector;
  }

  /** See {@link Transport#listenViaRelays}. */
  public void listenViaRelays(long relayId, Transport.@Nullable Acceptor acceptor) {
    if (acceptor == null) {
      acceptors.remove(relayId);
    } else {
      acceptors.put(relayId, acceptor);
    }
    RelayMessage message =
        new RelayMessage(acceptor == null ? Kind.WITHDRAW : Kind.REGISTER, 0, relayId);
    relays.forEach(relay -> relay.send(message));
  }

  /**
   * Returns the route to a worker. All sockets of the route use the relay that the first one finds.
   */
  public SocketRoute routeTo(String key, long relayId) {
    return new RelayRoute(key.getBytes(UTF_8), relayId);
  }

  /**
   * Runs reconnects and timeouts. No relay is dialled until an ID is registered, so a parameter
   * server client never dials one.
   */
  public void tick() {
    if (!closed && !acceptors.isEmpty()) {
      relays.forEach(RelayControlConnection::tick);
    }
    for (TicketRequest request : List.copyOf(requests.values())) {
      if (--request.ticksLeft < 0) {
        request.awaited.forEach(
            relay -> request.reasons.add(relay.name + " did not answer in time"));
        request.fail();
      }
    }
  }

  void onConnected(RelayControlConnection relay) {
    acceptors.keySet().forEach(relayId -> relay.send(new RelayMessage(Kind.REGISTER, 0, relayId)));
  }

  void onMessage(RelayControlConnection relay, RelayMessage message) {
    Connection connection = relay.connection();
    TicketRequest request = requests.get(message.requestId());
    Transport.Acceptor acceptor = acceptors.get(message.relayId());
    if (message.kind() == Kind.PROBE) {
      relay.send(message);
    } else if (message.kind() == Kind.INCOMING && acceptor != null && connection != null) {
      connector.acceptViaRelay(connection.remoteAddress(), message.payload(), relay.name, acceptor);
    } else if (request != null && request.awaited.contains(relay) && connection != null) {
      request.onReply(relay, connection.remoteAddress(), message);
    }
  }

  void onDisconnected(RelayControlConnection relay) {
    List.copyOf(requests.values())
        .forEach(request -> request.ruleOut(relay, relay.describeError()));
  }

  public void close() {
    closed = true;
    relays.forEach(RelayControlConnection::close);
  }

  private final class RelayRoute implements SocketRoute {
    private final byte[] key;
    private final long relayId;
    private @Nullable RelayControlConnection chosen;

    RelayRoute(byte[] key, long relayId) {
      this.key = key;
      this.relayId = relayId;
    }

    @Override
    public void resolveNext(Callback callback) {
      TicketRequest request = new TicketRequest(this, callback);
      requests.put(request.requestId, request);
      request.sendTo(chosen == null ? relays : List.of(chosen));
    }
  }

  /** A pending request for one ticket. */
  private final class TicketRequest {
    private final long requestId = random.nextLong();
    private final RelayRoute route;
    private final SocketRoute.Callback callback;
    private final Set<RelayControlConnection> awaited = new HashSet<>();
    private final List<String> reasons = new ArrayList<>();
    private int ticksLeft = TIMEOUT_TICKS;
    private boolean peerUnknown;

    TicketRequest(RelayRoute route, SocketRoute.Callback callback) {
      this.route = route;
      this.callback = callback;
    }

    void sendTo(List<RelayControlConnection> targets) {
      awaited.clear();
      awaited.addAll(targets);
      ticksLeft = TIMEOUT_TICKS;
      RelayMessage message =
          new RelayMessage(
              route.chosen == null ? Kind.FIND : Kind.OPEN, requestId, route.relayId, route.key);
      for (RelayControlConnection relay : targets) {
        relay.send(message);
        if (relay.connection() == null) {
          ruleOut(relay, relay.describeError());
        }
      }
    }

    void onReply(RelayControlConnection relay, InetSocketAddress address, RelayMessage message) {
      if (message.kind() == Kind.FOUND && route.chosen == null) {
        route.chosen = relay;
        sendTo(List.of(relay));
      } else if (message.kind() == Kind.MISSING) {
        peerUnknown = true;
        ticksLeft = Math.min(ticksLeft, TIMEOUT_AFTER_MISS_TICKS);
        ruleOut(relay, "the relay " + relay.name + " does not know it");
      } else if (message.kind() == Kind.TICKET
          && message.payload().length != SocketRoute.TICKET_BYTES) {
        ruleOut(relay, "the relay " + relay.name + " is full");
      } else if (message.kind() == Kind.TICKET) {
        requests.remove(requestId);
        callback.connectTo(address, message.payload(), relay.name);
      }
    }

    void ruleOut(RelayControlConnection relay, String reason) {
      if (awaited.remove(relay)) {
        reasons.add(reason);
        if (awaited.isEmpty()) {
          fail();
        }
      }
    }

    void fail() {
      requests.remove(requestId);
      callback.fail(
          peerUnknown ? CloseReason.REFUSED : CloseReason.UNREACHABLE,
          "cannot be reached through a relay (" + String.join("; ", reasons) + ")");
    }
  }
}
