package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.Note.Kind;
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

/** A worker's client for all its relays. To reach a peer it sends a probe through every relay at once, and uses the relay that answers first. That relay is alive, and gives the pair the shortest round trip. */
public final class Relays {
  /** The interval at which {@link #tick} must be called. */
  public static final Duration TICK = Duration.ofMillis(100);

  private static final int PATIENCE_TICKS = 50;

  /** The remaining timeout once one relay has reported the peer unknown, since the others may be frozen. */
  private static final int LAST_TICKS = 10;

  /** The operations that the client needs from the transport. */
  public interface Host {
    /** Resolves the address and dials it. */
    void dialRelay(InetSocketAddress address, byte[] greeting, Connection.Listener listener);

    /** Opens a socket to the relay with a ticket, and runs the accepting side of the handshake on it. */
    void pickUp(
        InetSocketAddress address, byte[] ticket, String relay, Transport.Acceptor acceptor);
  }

  private final Host host;
  private final List<RelayLine> lines = new ArrayList<>();
  private final Map<Long, Transport.Acceptor> names = new HashMap<>();
  private final Map<Long, Search> searches = new HashMap<>();
  private final SecureRandom random = new SecureRandom();
  private boolean closed;

  public Relays(List<InetSocketAddress> addresses, Host host) {
    this.host = host;
    addresses.forEach(address -> lines.add(new RelayLine(address, this)));
  }

  Host host() {
    return host;
  }

  boolean isClosed() {
    return closed;
  }

  /** See {@link Transport#answerTo}. */
  public void answerTo(long name, Transport.@Nullable Acceptor acceptor) {
    if (acceptor == null) {
      names.remove(name);
    } else {
      names.put(name, acceptor);
    }
    Note note = new Note(acceptor == null ? Kind.WITHDRAW : Kind.REGISTER, 0, name);
    lines.forEach(line -> line.say(note));
  }

  /** Returns the route to a worker. All sockets of the route use the relay that the first one finds. */
  public Way to(String key, long name) {
    return new Route(key.getBytes(UTF_8), name);
  }

  /** Runs reconnects and timeouts. No relay is dialled until an ID is registered, so a parameter server client never dials one. */
  public void tick() {
    if (!closed && !names.isEmpty()) {
      lines.forEach(RelayLine::tick);
    }
    for (Search search : List.copyOf(searches.values())) {
      if (--search.ticksLeft < 0) {
        search.awaited.forEach(line -> search.reasons.add(line.name + " did not answer in time"));
        search.fail();
      }
    }
  }

  void connected(RelayLine line) {
    names.keySet().forEach(name -> line.say(new Note(Kind.REGISTER, 0, name)));
  }

  void heard(RelayLine line, Note note) {
    Connection connection = line.connection();
    Search search = searches.get(note.serial());
    Transport.Acceptor acceptor = names.get(note.name());
    if (note.kind() == Kind.RING) {
      line.say(note);
    } else if (note.kind() == Kind.CALL && acceptor != null && connection != null) {
      host.pickUp(connection.remoteAddress(), note.rest(), line.name, acceptor);
    } else if (search != null && search.awaited.contains(line) && connection != null) {
      search.hear(line, connection.remoteAddress(), note);
    }
  }

  void lost(RelayLine line) {
    List.copyOf(searches.values()).forEach(search -> search.cross(line, line.trouble()));
  }

  public void close() {
    closed = true;
    lines.forEach(RelayLine::close);
  }

  private final class Route implements Way {
    private final byte[] key;
    private final long name;
    private @Nullable RelayLine chosen;

    Route(byte[] key, long name) {
      this.key = key;
      this.name = name;
    }

    @Override
    public void next(Traveller traveller) {
      Search search = new Search(this, traveller);
      searches.put(search.serial, search);
      search.ask(chosen == null ? lines : List.of(chosen));
    }
  }

  /** A pending request for one ticket. */
  private final class Search {
    private final long serial = random.nextLong();
    private final Route route;
    private final Way.Traveller traveller;
    private final Set<RelayLine> awaited = new HashSet<>();
    private final List<String> reasons = new ArrayList<>();
    private int ticksLeft = PATIENCE_TICKS;
    private boolean missing;

    Search(Route route, Way.Traveller traveller) {
      this.route = route;
      this.traveller = traveller;
    }

    void ask(List<RelayLine> some) {
      awaited.clear();
      awaited.addAll(some);
      ticksLeft = PATIENCE_TICKS;
      Note note =
          new Note(route.chosen == null ? Kind.FIND : Kind.OPEN, serial, route.name, route.key);
      for (RelayLine line : some) {
        line.say(note);
        if (line.connection() == null) {
          cross(line, line.trouble());
        }
      }
    }

    void hear(RelayLine line, InetSocketAddress address, Note note) {
      if (note.kind() == Kind.FOUND && route.chosen == null) {
        route.chosen = line;
        ask(List.of(line));
      } else if (note.kind() == Kind.MISSING) {
        missing = true;
        ticksLeft = Math.min(ticksLeft, LAST_TICKS);
        cross(line, "the relay " + line.name + " does not know it");
      } else if (note.kind() == Kind.TICKET && note.rest().length != Way.TICKET_BYTES) {
        cross(line, "the relay " + line.name + " is full");
      } else if (note.kind() == Kind.TICKET) {
        searches.remove(serial);
        traveller.go(address, note.rest(), line.name);
      }
    }

    void cross(RelayLine line, String reason) {
      if (awaited.remove(line)) {
        reasons.add(reason);
        if (awaited.isEmpty()) {
          fail();
        }
      }
    }

    void fail() {
      searches.remove(serial);
      traveller.stay(
          missing ? Ending.REFUSED : Ending.UNREACHABLE,
          "cannot be reached through a relay (" + String.join("; ", reasons) + ")");
    }
  }
}
