package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.ProtocolEnvironment;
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

/**
 * Watches a member's links, reports the bad ones to the coordinator, and decides when a waiting
 * call must give up.
 */
final class FailureDetector {
  private static final long PING_NS = 1_000_000_000;
  private static final String ELASTIC_REMEDY =
      "; to go on when a worker is lost, set GRADWIRE_MIN_MEMBERS below the number of workers";

  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final RoundSequencer sequencer;

  /**
   * The members that are lost, in the order in which we noticed, since the first is the root cause.
   */
  private final Set<RemotePeer> lost = new LinkedHashSet<>();

  private CoordinatorMessage.@Nullable LinkReport lastReport;
  private boolean linksChanged;
  private long nextPingNs;
  private int pingCount;

  /** Since when the caller has been waiting for a new view or for joiners, or -1. */
  private long stuckSinceNs = -1;

  FailureDetector(
      ProtocolConfig config, ProtocolEnvironment environment, RoundSequencer sequencer) {
    this.config = config;
    this.environment = environment;
    this.sequencer = sequencer;
  }

  void linkChanged() {
    linksChanged = true;
  }

  void tick(ActiveView activeView) {
    long nowNs = environment.nowNs();
    for (RemotePeer peer : activeView.peers) {
      // The peer's link to us may be healthy, but without the coordinator it cannot learn of the
      // view in which we wait for it.
      if (peer.absent
          && !sequencer.hasReported(peer)
          && nowNs - peer.absentSinceNs >= config.peerTimeoutNs()) {
        peer.link.giveUp("cannot reach the coordinator");
      }
    }
    if (nowNs >= nextPingNs && !activeView.peers.isEmpty()) {
      nextPingNs = nowNs + PING_NS;
      activeView.peers.get(Math.floorMod(pingCount++, activeView.peers.size())).link.ping();
    }
  }

  /** Returns this worker's statistics for the coordinator. */
  CoordinatorMessage.Progress progress(GroupLeaderTracker leaderTracker) {
    ActiveView activeView = sequencer.activeView();
    return new CoordinatorMessage.Progress(
        sequencer.finishedRounds(),
        environment.bytesSent(),
        environment.bytesReceived(),
        activeView == null ? 0 : roundTripNs(activeView),
        activeView == null ? List.of() : relayPaths(activeView),
        leaderTracker.report(sequencer.finishedRounds()),
        environment.trainingProgress());
  }

  /** Returns the median round-trip time to the other members, or 0. */
  private static long roundTripNs(ActiveView activeView) {
    long[] times =
        activeView.peers.stream()
            .mapToLong(peer -> peer.link.roundTripNs())
            .filter(time -> time > 0)
            .sorted()
            .toArray();
    return times.length == 0 ? 0 : times[times.length / 2];
  }

  /** Groups the links by relay. Only the lower rank of each pair reports their link. */
  private static List<CoordinatorMessage.RelayPath> relayPaths(ActiveView activeView) {
    Map<String, List<Integer>> byRelay = new TreeMap<>();
    for (RemotePeer peer : activeView.peers) {
      String relay = peer.link.relay();
      if (relay != null && peer.index > activeView.selfIndex) {
        byRelay.computeIfAbsent(relay, unused -> new ArrayList<>()).add(peer.memberInfo.rank());
      }
    }
    return byRelay.entrySet().stream()
        .map(entry -> new CoordinatorMessage.RelayPath(entry.getKey(), entry.getValue()))
        .toList();
  }

  void report(ActiveView activeView, CoordinatorClient membership) {
    if (!linksChanged) {
      return;
    }
    linksChanged = false;
    lost.retainAll(activeView.peers);
    activeView.peers.stream().filter(peer -> peer.lossReason() != null).forEach(lost::add);
    CoordinatorMessage.LinkReport linkReport =
        new CoordinatorMessage.LinkReport(
            activeView.number(),
            ranks(activeView, FailureDetector::isGone),
            ranks(activeView, peer -> peer.lossReason() != null && !isGone(peer)),
            ranks(
                activeView,
                peer ->
                    peer.lossReason() == null && !peer.link.isUp() && !peer.link.hasNeverBeenUp()));
    boolean healthy =
        linkReport.gone().isEmpty()
            && linkReport.lost().isEmpty()
            && linkReport.unstable().isEmpty();
    if (config.isElastic() && !linkReport.equals(lastReport) && !(healthy && lastReport == null)) {
      membership.report(linkReport);
      lastReport = healthy ? null : linkReport;
    }
  }

  private static boolean isGone(RemotePeer peer) {
    return peer.abort != null || peer.link.isClosedByPeer();
  }

  private static List<Integer> ranks(ActiveView activeView, Predicate<RemotePeer> test) {
    return activeView.peers.stream().filter(test).map(peer -> peer.memberInfo.rank()).toList();
  }

  void onRoundFinished() {
    stuckSinceNs = -1;
  }

  /**
   * Returns why the caller must stop waiting, or null if the wait can still succeed.
   *
   * @param needsMinimum whether the caller waits for a round, which needs the minimum of members,
   *     rather than for confirmations
   * @param joinerConnected whether a joiner is connected
   */
  @Nullable String giveUpReason(
      ActiveView activeView,
      CoordinatorClient membership,
      boolean needsMinimum,
      boolean joinerConnected) {
    if (!config.isElastic()) {
      for (RemotePeer peer : lost) {
        if (sequencer.needs(peer)) {
          return describeLoss(peer);
        }
      }
      return null;
    }
    boolean tooFew =
        needsMinimum
            && activeView.ranks.size() < config.groupConfig().minMembers()
            && !joinerConnected;
    if (lost.isEmpty() && !tooFew) {
      stuckSinceNs = -1;
      return null;
    }
    stuckSinceNs = stuckSinceNs < 0 ? environment.nowNs() : stuckSinceNs;
    boolean coordinatorGone = membership.isGone();
    if (!coordinatorGone && environment.nowNs() - stuckSinceNs < config.joinTimeoutNs()) {
      return null;
    }
    String cause =
        lost.isEmpty()
            ? describeShortage(activeView)
            : requireNonNull(lost.iterator().next().lossReason());
    if (coordinatorGone) {
      return cause
          + "; no worker that could coordinate the group is left, so the job has ended without this"
          + " worker or has lost its voters; start all ranks again, and set GRADWIRE_COORDINATOR to"
          + " separate coordinators if that happens often";
    }
    return lost.isEmpty()
        ? String.format(
            Locale.ROOT,
            "%s, and nobody joined within %s; start more workers, lower the minimum, or raise"
                + " GRADWIRE_JOIN_TIMEOUT",
            cause,
            config.formatJoinTimeout())
        : String.format(
            Locale.ROOT,
            "%s; after %s, %s; bring the coordinator back sooner, or raise GRADWIRE_JOIN_TIMEOUT",
            cause,
            config.formatJoinTimeout(),
            membership.status());
  }

  private String describeShortage(ActiveView activeView) {
    List<Integer> missing =
        IntStream.range(0, config.groupConfig().size())
            .filter(rank -> !activeView.ranks.contains(rank))
            .boxed()
            .toList();
    return String.format(
        Locale.ROOT,
        "only ranks %s are left, with %s missing, where GRADWIRE_MIN_MEMBERS %s %d",
        activeView.ranks,
        missing,
        config.groupConfig().isSubgroup() ? "makes the minimum" : "is",
        config.groupConfig().minMembers());
  }

  /**
   * Words the loss of a peer that ends a job which is not elastic. One that has said why it stops
   * has given the remedy too.
   */
  static String describeLoss(RemotePeer peer) {
    String loss = requireNonNull(peer.lossReason());
    if (peer.abort != null) {
      return loss;
    }
    return !peer.link.hasNeverBeenUp()
        ? loss + ELASTIC_REMEDY
        : loss
            + "; if it is running, one of the two must be able to dial the other, so check their"
            + " firewalls, GRADWIRE_BIND and GRADWIRE_ADVERTISE, or give both GRADWIRE_RELAYS";
  }

  /** Describes which round each member has reached, and whose data is missing. */
  String describeWait(ActiveView activeView) {
    List<String> clauses = new ArrayList<>();
    if (activeView.ranks.size() < config.groupConfig().minMembers()) {
      clauses.add(describeShortage(activeView));
    }
    for (RemotePeer peer : activeView.peers) {
      clauses.add(
          peer.memberInfo
              + " "
              + sequencer.describeProgress(peer)
              + (peer.link.isUp() ? "" : " (it " + peer.link.downReason() + ")"));
    }
    return clauses.isEmpty() ? "a joiner has not caught up" : String.join("; ", clauses);
  }
}
