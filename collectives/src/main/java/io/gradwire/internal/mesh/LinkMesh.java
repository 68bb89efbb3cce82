package io.gradwire.internal.mesh;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.Connection;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * The links from one incarnation to its peers. It passes each incoming connection to its link. A
 * peer may learn of us and dial before we have learned of it; its connection then waits here for up
 * to the peer timeout.
 */
public final class LinkMesh {
  private record EarlyConnection(LinkConnection linkConnection, long untilNs) {}

  private final long incarnation;
  private final ProtocolEnvironment environment;
  private final long timeoutNs;
  private final Map<Long, ReliableLink> links = new LinkedHashMap<>();
  private final Map<Long, EarlyConnection> earlyConnections = new LinkedHashMap<>();

  public LinkMesh(long incarnation, ProtocolEnvironment environment, long timeoutNs) {
    this.incarnation = incarnation;
    this.environment = environment;
    this.timeoutNs = timeoutNs;
  }

  public ReliableLink addLink(MemberInfo self, MemberInfo peer, ReliableLink.Receiver receiver) {
    ReliableLink link = new ReliableLink(self, peer, environment, timeoutNs, receiver);
    links.put(peer.incarnation(), link);
    EarlyConnection waiting = earlyConnections.remove(peer.incarnation());
    if (waiting != null && !waiting.linkConnection.isDropped()) {
      link.accept(waiting.linkConnection, false);
    }
    return link;
  }

  /** Drops the link to an incarnation that is out of the group. */
  public void removeLink(MemberInfo peer) {
    requireNonNull(links.remove(peer.incarnation())).giveUp("is out of the group");
  }

  /** Handles an incoming connection. */
  public Connection.Listener accepted(Connection connection, byte[] helloBytes) {
    LinkConnection linkConnection = new LinkConnection();
    linkConnection.connection = connection;
    PeerHello hello =
        PeerHello.decode(helloBytes).filter(decoded -> decoded.to() == incarnation).orElse(null);
    ReliableLink link = hello == null ? null : links.get(hello.from());
    if (hello != null && link != null) {
      link.accept(linkConnection, hello.reverseDial());
    } else if (hello == null
        || hello.reverseDial()
        || earlyConnections.size() >= WorkerSettings.MAX_SIZE) {
      linkConnection.drop();
    } else {
      EarlyConnection older =
          earlyConnections.put(
              hello.from(), new EarlyConnection(linkConnection, environment.nowNs() + timeoutNs));
      if (older != null) {
        older.linkConnection.drop();
      }
    }
    return linkConnection;
  }

  public void tick() {
    dropExpired(environment.nowNs());
  }

  private void dropExpired(long nowNs) {
    for (Iterator<EarlyConnection> all = earlyConnections.values().iterator(); all.hasNext(); ) {
      EarlyConnection waiting = all.next();
      if (waiting.untilNs <= nowNs) {
        waiting.linkConnection.drop();
        all.remove();
      }
    }
  }

  public void close() {
    links.values().forEach(ReliableLink::close);
    dropExpired(Long.MAX_VALUE);
  }
}
