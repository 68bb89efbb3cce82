package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Membership;
import io.gradwire.internal.wire.Network;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Watches a member's links, reports the bad ones to the coordinator, and decides when a waiting call must give up. */
final class Lookout {
  private static final long PING_NS = 1_000_000_000;
  private static final String ELASTIC_REMEDY =
      "; to go on when a worker is lost, set GRADWIRE_MIN_MEMBERS below the number of workers";

  private final Charter charter;
  private final Network network;
  private final Sequence sequence;

  /** The members that are lost, in the order in which we noticed, since the first is the root cause. */
  private final Set<Peer> lost = new LinkedHashSet<>();

  private Control.@Nullable Links told;
  private boolean changed;
  private long pingAtNs;
  private int pings;

  /** Since when the caller has been waiting for a new view or for joiners, or -1. */
  private long stuckSinceNs = -1;

  Lookout(Charter charter, Network network, Sequence sequence) {
    this.charter = charter;
    this.network = network;
    this.sequence = sequence;
  }

  void linkChanged() {
    changed = true;
  }

  void tick(Circle circle) {
    long nowNs = network.nowNs();
    for (Peer peer : circle.peers) {
      // The peer's link to us may be healthy, but without the coordinator it cannot learn of the
      // view in which we wait for it.
      if (peer.absent
          && !sequence.hasReported(peer)
          && nowNs - peer.absentSinceNs >= charter.peerTimeoutNs()) {
        peer.tether.lose("cannot reach the coordinator");
      }
    }
    if (nowNs >= pingAtNs && !circle.peers.isEmpty()) {
      pingAtNs = nowNs + PING_NS;
      circle.peers.get(Math.floorMod(pings++, circle.peers.size())).tether.ping();
    }
  }

  /** Returns this worker's statistics for the coordinator. */
  Control.Progress progress(Leadership leadership) {
    Circle circle = sequence.circle();
    return new Control.Progress(
        sequence.finished(),
        network.bytesSent(),
        network.bytesReceived(),
        circle == null ? 0 : roundTripNs(circle),
        circle == null ? List.of() : paths(circle),
        leadership.report(sequence.finished()));
  }

  /** Returns the median round-trip time to the other members, or 0. */
  private static long roundTripNs(Circle circle) {
    long[] times =
        circle.peers.stream()
            .mapToLong(peer -> peer.tether.roundTripNs())
            .filter(time -> time > 0)
            .sorted()
            .toArray();
    return times.length == 0 ? 0 : times[times.length / 2];
  }

  /** Groups the links by relay. Only the lower rank of each pair reports their link. */
  private static List<Control.Path> paths(Circle circle) {
    Map<String, List<Integer>> byRelay = new TreeMap<>();
    for (Peer peer : circle.peers) {
      String relay = peer.tether.relay();
      if (relay != null && peer.index > circle.self) {
        byRelay.computeIfAbsent(relay, some -> new ArrayList<>()).add(peer.applicant.rank());
      }
    }
    return byRelay.entrySet().stream()
        .map(entry -> new Control.Path(entry.getKey(), entry.getValue()))
        .toList();
  }

  void report(Circle circle, Membership membership) {
    if (!changed) {
      return;
    }
    changed = false;
    lost.retainAll(circle.peers);
    circle.peers.stream().filter(peer -> peer.loss() != null).forEach(lost::add);
    Control.Links links =
        new Control.Links(
            circle.view(),
            ranks(circle, Lookout::isGone),
            ranks(circle, peer -> peer.loss() != null && !isGone(peer)),
            ranks(
                circle,
                peer -> peer.loss() == null && !peer.tether.isUp() && !peer.tether.isNew()));
    boolean sound = links.gone().isEmpty() && links.lost().isEmpty() && links.shaky().isEmpty();
    if (charter.isElastic() && !links.equals(told) && !(sound && told == null)) {
      membership.report(links);
      told = sound ? null : links;
    }
  }

  private static boolean isGone(Peer peer) {
    return peer.abort != null || peer.tether.hasSaidGoodbye();
  }

  private static List<Integer> ranks(Circle circle, Predicate<Peer> test) {
    return circle.peers.stream().filter(test).map(peer -> peer.applicant.rank()).toList();
  }

  void progressed() {
    stuckSinceNs = -1;
  }

  /**
   * Returns why the caller must stop waiting, or null if the wait can still succeed.
   * @param needsMinimum whether the caller waits for a round, which needs the minimum of members, rather than for confirmations
   * @param visited whether a joiner is connected
   */
  @Nullable String despair(
      Circle circle, Membership membership, boolean needsMinimum, boolean visited) {
    if (!charter.isElastic()) {
      for (Peer peer : lost) {
        if (sequence.needs(peer)) {
          return lossOf(peer);
        }
      }
      return null;
    }
    boolean tooFew = needsMinimum && circle.ranks.size() < charter.terms().minMembers() && !visited;
    if (lost.isEmpty() && !tooFew) {
      stuckSinceNs = -1;
      return null;
    }
    stuckSinceNs = stuckSinceNs < 0 ? network.nowNs() : stuckSinceNs;
    boolean hopeless = charter.embedded() && membership.isDown();
    if (!hopeless && network.nowNs() - stuckSinceNs < charter.joinTimeoutNs()) {
      return null;
    }
    String cause =
        lost.isEmpty() ? shortage(circle) : requireNonNull(lost.iterator().next().loss());
    if (hopeless) {
      return cause
          + "; the group cannot change without "
          + charter.hostName()
          + ", which holds its coordinator, so run a separate one and set GRADWIRE_COORDINATOR";
    }
    return lost.isEmpty()
        ? String.format(
            Locale.ROOT,
            "%s, and nobody joined within %s; start more workers, lower the minimum, or raise"
                + " GRADWIRE_JOIN_TIMEOUT",
            cause,
            charter.joinTimeout())
        : String.format(
            Locale.ROOT,
            "%s; after %s, %s, so start it again sooner or raise GRADWIRE_JOIN_TIMEOUT",
            cause,
            charter.joinTimeout(),
            membership.status());
  }

  private String shortage(Circle circle) {
    List<Integer> missing =
        IntStream.range(0, charter.terms().size())
            .filter(rank -> !circle.ranks.contains(rank))
            .boxed()
            .toList();
    return String.format(
        Locale.ROOT,
        "only ranks %s are left, with %s missing, where GRADWIRE_MIN_MEMBERS %s %d",
        circle.ranks,
        missing,
        charter.terms().isSubgroup() ? "makes the minimum" : "is",
        charter.terms().minMembers());
  }

  /**
   * Words the loss of a peer that ends a job which is not elastic. One that has said why it stops
   * has given the remedy too.
   */
  static String lossOf(Peer peer) {
    String loss = requireNonNull(peer.loss());
    if (peer.abort != null) {
      return loss;
    }
    return !peer.tether.isNew()
        ? loss + ELASTIC_REMEDY
        : loss
            + "; if it is running, one of the two must be able to dial the other, so check their"
            + " firewalls, GRADWIRE_BIND and GRADWIRE_ADVERTISE, or give both GRADWIRE_RELAYS";
  }

  /** Describes which round each member has reached, and whose data is missing. */
  String awaited(Circle circle) {
    List<String> clauses = new ArrayList<>();
    if (circle.ranks.size() < charter.terms().minMembers()) {
      clauses.add(shortage(circle));
    }
    for (Peer peer : circle.peers) {
      clauses.add(
          peer.applicant
              + " "
              + sequence.progressOf(peer)
              + (peer.tether.isUp() ? "" : " (it " + peer.tether.cause() + ")"));
    }
    return clauses.isEmpty() ? "a joiner has not caught up" : String.join("; ", clauses);
  }
}
