package io.gradwire.server.internal.serve;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.store.Spool;
import io.gradwire.server.internal.store.Store;
import io.gradwire.server.internal.wire.Greeting;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Transport;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/**
 * The server's side of the protocol, as a state machine that a thread or the simulation drives. Network events only collect requests. {@link #react} then applies them, syncs each tensor's log once for the whole batch, and only then sends the replies.
 * <p>If a method throws, the state in memory may be ahead of the disk, and the server must stop.
 */
public final class Service implements Transport.Acceptor {
  /** How often {@link #tick} should run. */
  public static final long TICK_NS = 50_000_000;

  private final Network network;
  private final Limits limits;
  private final Spool spool;
  private final Openings openings;
  private final Visit.Host host = new Door();
  private final Map<Long, Visit> visits = new LinkedHashMap<>();
  private final Set<Shard> stirred = new LinkedHashSet<>();
  private final Set<Visit> replying = new LinkedHashSet<>();

  /** Recovers the tensors that the storage holds. */
  public Service(Network network, Limits limits, Store store, Spool spool, KernelChoice kernels) {
    this.network = network;
    this.limits = limits;
    this.spool = spool;
    openings = new Openings(store, network, limits, kernels);
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    Optional<Long> id = Greeting.idIn(greeting);
    Visit visit = new Visit(id.orElse(0L), connection, network, spool, host);
    Visit earlier = visits.get(visit.id);
    if (id.isEmpty() || (earlier != null && !earlier.key().equals(visit.key()))) {
      visit.abort();
      return visit;
    }
    if (earlier != null) {
      earlier.abort();
    }
    if (visits.size() >= limits.clients()) {
      visit.refuse(
          Reply.Status.FULL,
          String.format(
              Locale.ROOT,
              "has %d clients, which is its limit; close some, or raise its --max-clients",
              limits.clients()));
    } else {
      visits.put(visit.id, visit);
    }
    return visit;
  }

  private final class Door implements Visit.Host {
    @Override
    public long maxBody(Visit visit, Request request) {
      return visit.shard == null ? openings.maxBody(visit, request) : visit.shard.maxBody(request);
    }

    @Override
    public void asked(Visit visit, Request request) {
      Shard shard = visit.shard;
      if (shard == null) {
        openings.asked(visit, request);
        return;
      }
      stirred.add(shard);
      if (request instanceof Request.Leave) {
        // Handle this at once, because the client closes the connection right after it.
        shard.leave(visit);
      } else {
        shard.asked(visit);
      }
    }

    @Override
    public void confirmed(Shard shard) {
      stirred.add(shard);
    }

    @Override
    public void replying(Visit visit) {
      replying.add(visit);
    }

    @Override
    public void ended(Visit visit, Ending ending) {
      visits.remove(visit.id, visit);
      Shard shard = visit.shard;
      if (shard == null) {
        openings.ended(visit);
      } else {
        shard.ended(visit, ending);
        stirred.add(shard);
      }
    }
  }

  /** Processes the requests that have arrived, and sends replies. */
  public void react() {
    openings.advance();
    Set<Shard> advanced = new LinkedHashSet<>();
    while (!stirred.isEmpty()) {
      Shard shard = stirred.iterator().next();
      stirred.remove(shard);
      if (openings.holds(shard)) {
        shard.advance();
        advanced.add(shard);
      }
    }
    replying.removeIf(Visit::pump);
    // Compact after replying, so that the snapshot is written while the workers compute.
    advanced.forEach(shard -> shard.ledger().compact());
  }

  public void tick() {
    visits.values().stream().filter(openings::isStalling).toList().forEach(Visit::abort);
    openings.shards().stream().filter(Shard::tick).forEach(stirred::add);
    react();
  }

  /** Aborts every connection as a crash would, so that the clients redial. */
  public void close() {
    List.copyOf(visits.values()).forEach(Visit::abort);
    openings.close();
  }
}
