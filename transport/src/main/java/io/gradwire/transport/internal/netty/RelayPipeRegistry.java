package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.relay.RelayServer;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A relay's open pipes, and the tickets with which workers attach their sockets to them. */
final class RelayPipeRegistry implements RelayServer.TicketIssuer {
  private static final int MAX_PIPES = 16_384;
  private static final int TICKET_TIMEOUT_SECONDS = 15;

  /** Even an idle stripe sends a heartbeat every 20 s. */
  private static final int IDLE_TIMEOUT_SECONDS = 120;

  private final TrustConfig trust;
  private final SecureRandom random = new SecureRandom();
  private final Map<ByteBuffer, RelayPipe.End> tickets = new HashMap<>();
  private final Set<RelayPipe> pipes = new HashSet<>();

  RelayPipeRegistry(TrustConfig trust) {
    this.trust = trust;
  }

  @Override
  public List<byte[]> issue(String callerKey, String calleeKey) {
    if (pipes.size() >= MAX_PIPES) {
      return List.of();
    }
    RelayPipe pipe = new RelayPipe(callerKey, calleeKey);
    pipes.add(pipe);
    return pipe.ends.stream().map(this::newTicket).toList();
  }

  private byte[] newTicket(RelayPipe.End end) {
    byte[] ticket = new byte[SocketRoute.TICKET_BYTES];
    random.nextBytes(ticket);
    ticket[0] = SocketRoute.TICKET_MARK;
    tickets.put(ByteBuffer.wrap(ticket), end);
    return ticket;
  }

  /**
   * Returns the handler for a socket that presents a ticket, or null if the ticket is invalid or
   * already used.
   */
  RelayPipe.@Nullable End redeem(byte[] ticket, MeteredSocket socket) {
    RelayPipe.End end = tickets.remove(ByteBuffer.wrap(ticket));
    if (end == null || end.isPipeClosed()) {
      return null;
    }
    end.attach(socket);
    return end;
  }

  /** Call it once a second. */
  void tick() {
    for (RelayPipe pipe : pipes) {
      if (pipe.tickIdleSeconds()
              > (pipe.isConnected() ? IDLE_TIMEOUT_SECONDS : TICKET_TIMEOUT_SECONDS)
          || !pipe.ends.stream().allMatch(end -> trust.allows(end.key, PeerRole.WORKER))) {
        pipe.close();
      }
    }
    pipes.removeIf(RelayPipe::isClosed);
    tickets.values().removeIf(RelayPipe.End::isPipeClosed);
  }

  void close() {
    pipes.forEach(RelayPipe::close);
  }
}
