package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.Links;
import io.gradwire.internal.exchange.Outbox;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.exchange.Seating;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.wire.Network;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** The view that a member has installed: the other members by index, and the means for rounds to send to them. */
final class Circle implements Outbox, Links {
  final Roster roster;
  final List<Integer> ranks;
  final int self;
  final Seating seating;
  final List<Peer> peers = new ArrayList<>();
  private final Network network;

  Circle(Roster roster, long incarnation, Map<Long, Peer> known, Network network) {
    this.roster = roster;
    this.network = network;
    ranks = roster.ranks();
    List<Applicant> members = roster.byRank();
    self = members.stream().map(Applicant::incarnation).toList().indexOf(incarnation);
    seating = new Seating(self, ranks, members.stream().map(Applicant::site).toList());
    for (int index = 0; index < members.size(); index++) {
      if (index != self) {
        Peer peer = requireNonNull(known.get(members.get(index).incarnation()));
        peer.index = index;
        peer.firstView = Math.min(peer.firstView, roster.view());
        peers.add(peer);
      }
    }
  }

  int view() {
    return roster.view();
  }

  boolean isHost() {
    return roster.host().rank() == ranks.get(self);
  }

  Rounds roundsFrom(long round) {
    return new Rounds(
        view(),
        self,
        ranks,
        roster.byRank().stream().map(Applicant::toString).toList(),
        round,
        this,
        this);
  }

  private Peer peer(int member) {
    return peers.get(member < self ? member : member - 1);
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return network.allocate(bytes);
  }

  @Override
  public boolean isWritable(int member) {
    return peer(member).tether.isWritable();
  }

  @Override
  public boolean isSendingTo(int member) {
    return peer(member).lane.isSending();
  }

  @Override
  public void send(int member, ByteBuf message) {
    peer(member).tether.send(message);
  }

  @Override
  public void flush() {
    for (Peer peer : peers) {
      peer.tether.flush();
    }
  }

  @Override
  public boolean areMeasured() {
    return network.measuresLinks();
  }

  @Override
  public long nowNs() {
    return network.nowNs();
  }

  @Override
  public void forgetRates() {
    network.forgetRates();
  }
}
