package io.gradwire.internal.mesh;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;

/** The links from one incarnation to its peers. It passes each incoming connection to its link. A peer may learn of us and dial before we have learned of it; its connection then waits here for up to the peer timeout. */
public final class Mesh {
  private record Early(Line line, long untilNs) {}

  private final long incarnation;
  private final Network network;
  private final long timeoutNs;
  private final Map<Long, Tether> tethers = new LinkedHashMap<>();
  private final Map<Long, Early> early = new LinkedHashMap<>();

  public Mesh(long incarnation, Network network, long timeoutNs) {
    this.incarnation = incarnation;
    this.network = network;
    this.timeoutNs = timeoutNs;
  }

  public Tether link(Applicant self, Applicant peer, Tether.Receiver receiver) {
    Tether tether = new Tether(self, peer, network, timeoutNs, receiver);
    tethers.put(peer.incarnation(), tether);
    Early waiting = early.remove(peer.incarnation());
    if (waiting != null && !waiting.line.isDropped()) {
      tether.accept(waiting.line, false);
    }
    return tether;
  }

  /** Drops the link to an incarnation that is out of the group. */
  public void unlink(Applicant peer) {
    requireNonNull(tethers.remove(peer.incarnation())).lose("is out of the group");
  }

  /** Handles an incoming connection. */
  public Connection.Listener accepted(Connection connection, byte[] words) {
    Line line = new Line();
    line.connection = connection;
    Greeting greeting =
        Greeting.decode(words).filter(some -> some.to() == incarnation).orElse(null);
    Tether tether = greeting == null ? null : tethers.get(greeting.from());
    if (greeting != null && tether != null) {
      tether.accept(line, greeting.offer());
    } else if (greeting == null || greeting.offer() || early.size() >= Settings.MAX_SIZE) {
      line.drop();
    } else {
      Early older = early.put(greeting.from(), new Early(line, network.nowNs() + timeoutNs));
      if (older != null) {
        older.line.drop();
      }
    }
    return line;
  }

  public void tick() {
    dropEarly(network.nowNs());
  }

  private void dropEarly(long nowNs) {
    for (Iterator<Early> all = early.values().iterator(); all.hasNext(); ) {
      Early waiting = all.next();
      if (waiting.untilNs <= nowNs) {
        waiting.line.drop();
        all.remove();
      }
    }
  }

  public void close() {
    tethers.values().forEach(Tether::close);
    dropEarly(Long.MAX_VALUE);
  }
}
