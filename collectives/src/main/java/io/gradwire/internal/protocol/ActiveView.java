package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.MemberMessageSender;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * The view that a member has installed: the other members by index, and the means for rounds to
 * send to them.
 */
final class ActiveView implements MemberMessageSender {
  final MembershipView membershipView;
  final List<Integer> ranks;
  final int selfIndex;
  final GroupTopology topology;
  final List<RemotePeer> peers = new ArrayList<>();
  private final ProtocolEnvironment environment;

  ActiveView(
      MembershipView membershipView,
      long incarnation,
      Map<Long, RemotePeer> peersByIncarnation,
      ProtocolEnvironment environment) {
    this.membershipView = membershipView;
    this.environment = environment;
    ranks = membershipView.ranks();
    List<MemberInfo> members = membershipView.byRank();
    selfIndex = members.stream().map(MemberInfo::incarnation).toList().indexOf(incarnation);
    topology = new GroupTopology(selfIndex, ranks, members.stream().map(MemberInfo::site).toList());
    for (int index = 0; index < members.size(); index++) {
      if (index != selfIndex) {
        RemotePeer peer = requireNonNull(peersByIncarnation.get(members.get(index).incarnation()));
        peer.index = index;
        peer.firstView = Math.min(peer.firstView, membershipView.number());
        peers.add(peer);
      }
    }
  }

  int number() {
    return membershipView.number();
  }

  boolean isOldestMember() {
    return membershipView.oldestMember().rank() == ranks.get(selfIndex);
  }

  RoundRunner startRoundsAt(long round) {
    return new RoundRunner(
        number(),
        selfIndex,
        ranks,
        membershipView.byRank().stream().map(MemberInfo::toString).toList(),
        round,
        this,
        environment);
  }

  private RemotePeer peer(int member) {
    return peers.get(member < selfIndex ? member : member - 1);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return environment.allocate(bytes);
  }

  @Override
  public boolean isWritable(int member) {
    return peer(member).link.isWritable(StreamId.MAIN);
  }

  @Override
  public void send(int member, ByteBuf message) {
    peer(member).link.send(StreamId.MAIN, message);
  }

  @Override
  public void flush() {
    for (RemotePeer peer : peers) {
      peer.link.flush();
    }
  }
}
