package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.mesh.Mesh;
import io.gradwire.internal.wire.Network;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;

/** The peers to which one incarnation has links, updated from the coordinator's views and waiting lists. */
final class PeerSet {
  private final Map<Long, Peer> peers = new LinkedHashMap<>();
  private final Network network;
  private final Mesh mesh;

  PeerSet(Network network, Mesh mesh) {
    this.network = network;
    this.mesh = mesh;
  }

  Map<Long, Peer> byIncarnation() {
    return peers;
  }

  Collection<Peer> all() {
    return peers.values();
  }

  /** Creates links to the wanted workers other than {@code self}, and drops all other links. */
  void relink(
      Applicant self,
      List<Applicant> wanted,
      Function<Applicant, Peer> linker,
      Consumer<Peer> dropped) {
    network.expect(wanted.stream().map(Applicant::key).collect(Collectors.toSet()));
    Set<Long> incarnations =
        wanted.stream().map(Applicant::incarnation).collect(Collectors.toSet());
    for (Peer peer : List.copyOf(peers.values())) {
      if (!incarnations.contains(peer.applicant.incarnation())) {
        peers.remove(peer.applicant.incarnation());
        mesh.unlink(peer.applicant);
        dropped.accept(peer);
        peer.discard();
      }
    }
    for (Applicant worker : wanted) {
      if (worker.incarnation() != self.incarnation() && !peers.containsKey(worker.incarnation())) {
        Peer peer = linker.apply(worker);
        peers.put(worker.incarnation(), peer);
        peer.tether.tick(false, false);
      }
    }
  }

  /** Records which members are disconnected from the coordinator, and ends the links to those whose keys are revoked. */
  void apply(Roster view, Control.Lobby lobby) {
    for (Peer peer : peers.values()) {
      boolean member = view.holds(peer.applicant.incarnation());
      peer.absentSinceNs = peer.absent ? peer.absentSinceNs : network.nowNs();
      peer.absent = member && lobby.absent().contains(peer.applicant.rank());
      if (member && lobby.barred().contains(peer.applicant.rank())) {
        peer.tether.lose("has a key that was removed from the allow-list");
      }
    }
  }
}
