package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.mesh.LinkMesh;
import io.gradwire.internal.wire.ProtocolEnvironment;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * The peers to which one incarnation has links, updated from the coordinator's views and waiting
 * lists.
 */
final class PeerSet {
  private final Map<Long, RemotePeer> peers = new LinkedHashMap<>();
  private final ProtocolEnvironment environment;
  private final LinkMesh mesh;

  PeerSet(ProtocolEnvironment environment, LinkMesh mesh) {
    this.environment = environment;
    this.mesh = mesh;
  }

  Map<Long, RemotePeer> byIncarnation() {
    return peers;
  }

  Collection<RemotePeer> all() {
    return peers.values();
  }

  /** Creates links to the wanted workers other than {@code self}, and drops all other links. */
  void relink(
      MemberInfo self,
      List<MemberInfo> wanted,
      Function<MemberInfo, RemotePeer> newPeer,
      Consumer<RemotePeer> onDropped) {
    environment.allowKeys(wanted.stream().map(MemberInfo::key).collect(Collectors.toSet()));
    Set<Long> incarnations =
        wanted.stream().map(MemberInfo::incarnation).collect(Collectors.toSet());
    for (RemotePeer peer : List.copyOf(peers.values())) {
      if (!incarnations.contains(peer.memberInfo.incarnation())) {
        peers.remove(peer.memberInfo.incarnation());
        mesh.removeLink(peer.memberInfo);
        onDropped.accept(peer);
        peer.discard();
      }
    }
    for (MemberInfo worker : wanted) {
      if (worker.incarnation() != self.incarnation() && !peers.containsKey(worker.incarnation())) {
        RemotePeer peer = newPeer.apply(worker);
        peers.put(worker.incarnation(), peer);
        peer.link.tick(false, false);
      }
    }
  }

  /**
   * Records which members are disconnected from the coordinator, and ends the links to those whose
   * keys are revoked.
   */
  void applyWaitingList(MembershipView view, CoordinatorMessage.WaitingList waitingList) {
    for (RemotePeer peer : peers.values()) {
      boolean member = view.contains(peer.memberInfo.incarnation());
      peer.absentSinceNs = peer.absent ? peer.absentSinceNs : environment.nowNs();
      peer.absent = member && waitingList.absent().contains(peer.memberInfo.rank());
      if (member && waitingList.revoked().contains(peer.memberInfo.rank())) {
        peer.link.giveUp("has a key that was removed from the allow-list");
      }
    }
  }
}
