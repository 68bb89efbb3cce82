package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.PreparedRound;
import io.gradwire.internal.protocol.Straddles.Fact;
import io.gradwire.internal.protocol.Straddles.Way;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Decides whether a lane's sends and receives still belong together. It lasts through all of a
 * worker's incarnations.
 *
 * <p>The n-th receive of a lane gets its n-th send. Between founders that is what the program
 * means. A lane with a joiner begins at the call where that entered, so a pair that straddles this
 * call has lost a half, and all later ones are shifted. In a loop the shifted pairs look just like
 * pairs that straddle nothing, so only the past can tell: see {@link Straddles}. Such a lane is
 * closed, one way and for good, if the past speaks against its entry or if one of its own pairs is
 * seen to straddle a call.
 */
final class Pairing {
  private static final int MAX_JOIN_POINTS = 1024;

  /** The last two rounds that this worker began with some call, or -1. */
  private record Span(long previous, long latest) {
    boolean meets(long from, long to) {
      return (from <= previous && previous < to) || (from <= latest && latest < to);
    }
  }

  private final boolean elastic;
  private final Straddles straddles = new Straddles();
  private final List<Fact> news = new ArrayList<>();

  /** By door, the latest last. */
  private final Map<Long, Span> calls = new LinkedHashMap<>();

  /**
   * The ways with a transfer that went ahead of asynchronous calls, and whether those still run.
   */
  private final Map<Way, BooleanSupplier> overtakers = new LinkedHashMap<>();

  /** How many rounds this worker has finished or is in. */
  private long begun;

  Pairing(boolean elastic) {
    this.elastic = elastic;
  }

  private static Way way(int self, int other, boolean sends) {
    return sends ? new Way(self, other) : new Way(other, self);
  }

  private void learn(Fact fact) {
    if (elastic && straddles.add(fact)) {
      news.add(fact);
    }
  }

  void hear(PeerMessage.StraddleFacts straddleFacts) {
    straddleFacts.facts().forEach(straddles::add);
  }

  /** Tells a new member everything, which it has before it can finish a round. */
  void brief(RemotePeer peer) {
    List<Fact> all = straddles.all();
    if (!all.isEmpty()) {
      peer.send(new PeerMessage.StraddleFacts(all));
    }
  }

  /** Tells the members what this worker has found out since the last time. */
  void tell(@Nullable ActiveView activeView) {
    if (activeView != null && !news.isEmpty()) {
      PeerMessage hearsay = new PeerMessage.StraddleFacts(List.copyOf(news));
      news.clear();
      activeView.peers.forEach(peer -> peer.send(hearsay));
    }
  }

  void began(CallSignature joinPoint, long round) {
    begun = round + 1;
    if (elastic) {
      Span before = calls.remove(joinPoint.hash());
      calls.put(joinPoint.hash(), new Span(before == null ? -1 : before.latest, round));
      if (calls.size() > MAX_JOIN_POINTS) {
        calls.remove(calls.keySet().iterator().next());
      }
    }
  }

  /**
   * Places a new transfer. One that begins while a call is unfinished may fall on either side of
   * it, and so counts as straddling it, also if it fails.
   */
  TransferPosition position(
      int self, PeerTransfer transfer, BooleanSupplier overtakes, RoundSequencer sequencer) {
    Way way = way(self, transfer.rank(), transfer.isSend());
    PreparedRound running = sequencer.preparedRound();
    if (running != null) {
      learn(way.straddles(running.joinPoint().hash()));
    }
    boolean ahead = overtakes.getAsBoolean();
    if (ahead) {
      overtakers.put(way, overtakes);
    }
    return new TransferPosition(sequencer.finishedRounds(), running == null && !ahead);
  }

  /** A round has been finished, and its call has yet to return. */
  void finished(CallSignature joinPoint) {
    if (!overtakers.isEmpty()) {
      overtakers.values().removeIf(overtakes -> !overtakes.getAsBoolean());
      overtakers.keySet().forEach(way -> learn(way.straddles(joinPoint.hash())));
    }
  }

  /** Notes where a send stands to the receive that is next, and returns whether the two pair. */
  boolean admits(
      int self, PeerTransferQueue transferQueue, TransferPosition sent, TransferPosition asked) {
    Way way = way(self, transferQueue.peer().memberInfo.rank(), false);
    PeerTransferQueue.JoinRecord joinRecord = transferQueue.joinRecord();
    long first = Math.min(sent.rounds(), asked.rounds());
    if (sent.rounds() != asked.rounds()) {
      // Invariant: every call between a send and its receive is remembered.
      joinPointsOf(first, Long.MAX_VALUE).forEach(joinPoint -> learn(way.straddles(joinPoint)));
      if (joinRecord != null && sent.exact() && asked.exact()) {
        learn(way.straddles(joinRecord.joinPoint()));
      }
    }
    if (joinRecord != null && straddles.suspects(way, joinRecord.joinPoint())) {
      return false;
    }
    List<Fact> cleared = new ArrayList<>(0);
    for (long joinPoint : joinPointsOf(transferQueue.pairedUntil(), first)) {
      if (straddles.add(way.clears(joinPoint))) {
        cleared.add(way.clears(joinPoint));
      }
    }
    if (!cleared.isEmpty()) {
      // If both ends are lost, the others are at worst too careful without this.
      transferQueue.peer().send(new PeerMessage.StraddleFacts(cleared));
    }
    return true;
  }

  /** The doors of the rounds from one up to another, as far as they are remembered. */
  private List<Long> joinPointsOf(long from, long to) {
    return from >= to
        ? List.of()
        : calls.keySet().stream()
            .filter(joinPoint -> requireNonNull(calls.get(joinPoint)).meets(from, to))
            .toList();
  }

  /** Fails a joiner's lane in each direction in which it may be out of step. */
  void inspect(int self, PeerTransferQueue transferQueue) {
    PeerTransferQueue.JoinRecord joinRecord = transferQueue.joinRecord();
    if (joinRecord != null) {
      inspect(self, transferQueue, joinRecord, true);
      inspect(self, transferQueue, joinRecord, false);
    }
  }

  private void inspect(
      int self,
      PeerTransferQueue transferQueue,
      PeerTransferQueue.JoinRecord joinRecord,
      boolean sends) {
    Way way = way(self, transferQueue.peer().memberInfo.rank(), sends);
    // A half that this worker has left behind in going on to a call would wait for the timeout.
    boolean forsaken = transferQueue.unmatchedSinceRound(sends) < begun;
    if (forsaken
        || (transferQueue.isInUse(sends) && straddles.suspects(way, joinRecord.joinPoint()))) {
      Fact fact = way.straddles(joinRecord.joinPoint());
      learn(fact);
      if (transferQueue.closeDirection(sends, transfer -> outOfStep(transfer, joinRecord))) {
        transferQueue.peer().send(new PeerMessage.StraddleFacts(List.of(fact)));
      }
    }
  }

  private static RuntimeException outOfStep(
      PeerTransfer transfer, PeerTransferQueue.JoinRecord joinRecord) {
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "%s%s, and this job has collective calls between sends and their receives, so a receive"
                + " could get another step's tensor; make each send and its receive between the"
                + " same two collective calls, while no call is unfinished",
            transfer.errorPrefix(),
            joinRecord.description()));
  }
}
