package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.relay.RelayDesk;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A relay's open pipes, and the tickets with which workers attach their sockets to them. */
final class Splices implements RelayDesk.Tickets {
  private static final int MAX_SPLICES = 16_384;
  private static final int TICKET_SECONDS = 15;

  /** Even an idle stripe sends a heartbeat every 20 s. */
  private static final int SILENT_SECONDS = 120;

  private record Claim(Splice splice, Splice.End end) {}

  private final Trust trust;
  private final SecureRandom random = new SecureRandom();
  private final Map<ByteBuffer, Claim> tickets = new HashMap<>();
  private final Set<Splice> all = new HashSet<>();

  Splices(Trust trust) {
    this.trust = trust;
  }

  @Override
  public List<byte[]> issue(String callerKey, String calleeKey) {
    if (all.size() >= MAX_SPLICES) {
      return List.of();
    }
    Splice splice = new Splice(callerKey, calleeKey);
    all.add(splice);
    return splice.ends.stream().map(end -> ticketFor(new Claim(splice, end))).toList();
  }

  private byte[] ticketFor(Claim claim) {
    byte[] ticket = new byte[Way.TICKET_BYTES];
    random.nextBytes(ticket);
    ticket[0] = Way.TICKET_MARK;
    tickets.put(ByteBuffer.wrap(ticket), claim);
    return ticket;
  }

  /** Returns the handler for a socket that presents a ticket, or null if the ticket is invalid or already used. */
  Splice.@Nullable End redeem(byte[] ticket, Wire wire) {
    Claim claim = tickets.remove(ByteBuffer.wrap(ticket));
    if (claim == null || claim.splice.isOver()) {
      return null;
    }
    claim.end.attach(wire);
    return claim.end;
  }

  /** Call it once a second. */
  void tick() {
    for (Splice splice : all) {
      if (splice.age() > (splice.isJoined() ? SILENT_SECONDS : TICKET_SECONDS)
          || !splice.ends.stream().allMatch(end -> trust.allows(end.key, Role.WORKER))) {
        splice.cut();
      }
    }
    all.removeIf(Splice::isOver);
    tickets.values().removeIf(claim -> claim.splice.isOver());
  }

  void close() {
    all.forEach(Splice::cut);
  }
}
