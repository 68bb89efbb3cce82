package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Runs one incarnation's sends and receives, with one {@link PeerTransferQueue} for each peer. What
 * a peer sent before it left can still be received.
 */
final class PointToPoint {
  private final boolean elastic;
  private final RoundSequencer sequencer;
  private final Pairing pairing;

  /** The queues that have transfers or received data, oldest first. */
  private final Set<PeerTransferQueue> activeQueues = new LinkedHashSet<>();

  /** The view of the last round or, before any round, this worker's first view. */
  private int lastRoundView = -1;

  PointToPoint(boolean elastic, RoundSequencer sequencer, Pairing pairing) {
    this.sequencer = sequencer;
    this.elastic = elastic;
    this.pairing = pairing;
  }

  void beforeViewInstall(ActiveView activeView) {
    lastRoundView = lastRoundView < 0 ? activeView.number() : lastRoundView;
    activeView.peers.stream()
        .filter(peer -> peer.firstView == activeView.number())
        .forEach(pairing::brief);
  }

  /** Starts the queues of the workers that joined in this round. */
  void onRoundFinished(int self, CallSignature joinPoint, RoundResult result) {
    int before = lastRoundView;
    lastRoundView = result.view();
    pairing.finished(joinPoint);
    List<Integer> joined = result.joinedRanks();
    if (!joined.isEmpty()) {
      boolean selfJoined = joined.contains(self);
      for (int rank : result.ranks()) {
        if (rank != self && (selfJoined || joined.contains(rank))) {
          String event =
              String.format(
                  Locale.ROOT,
                  "%s joined at %s round %d",
                  selfJoined ? "this worker" : "it",
                  joinPoint.title(),
                  result.number());
          startQueue(
              rank,
              selfJoined ? -1 : before,
              new PeerTransferQueue.JoinRecord(joinPoint.hash(), event));
        }
      }
    }
    pairing.tell(sequencer.activeView());
  }

  /**
   * Drops what a rank's holders up to {@code oldView} left behind, and starts the queue of its new
   * holder.
   */
  private void startQueue(int rank, int oldView, PeerTransferQueue.JoinRecord joinRecord) {
    for (PeerTransferQueue transferQueue : List.copyOf(activeQueues)) {
      if (transferQueue.peer().memberInfo.rank() == rank
          && transferQueue.peer().firstView <= oldView) {
        transferQueue.fail(
            transfer ->
                new IllegalStateException(
                    transfer.errorPrefix() + "another worker has taken that rank"));
        activeQueues.remove(transferQueue);
      }
    }
    PeerTransferQueue transferQueue = queueOf(rank);
    if (transferQueue != null) {
      transferQueue.beginAt(joinRecord);
    }
  }

  /** See {@link PeerTransferQueue#hasYielded}. */
  boolean hasYielded() {
    return !activeQueues.isEmpty() && activeQueues.stream().anyMatch(PeerTransferQueue::hasYielded);
  }

  void markActive(PeerTransferQueue transferQueue) {
    activeQueues.add(transferQueue);
  }

  /** See {@link GroupProtocol#start}. */
  void add(int self, PeerTransfer transfer, BooleanSupplier hasEarlierCall) {
    TransferPosition position = pairing.position(self, transfer, hasEarlierCall, sequencer);
    ActiveView activeView =
        sequencer.joinStatus() == JoinStatus.ESTABLISHED ? sequencer.activeView() : null;
    PeerTransferQueue transferQueue = activeView == null ? null : queueOf(transfer.rank());
    if (transferQueue == null) {
      transfer.complete(
          new IllegalStateException(
              transfer.errorPrefix()
                  + (activeView == null
                      ? "this worker has yet to join or rejoin the group; make a collective call"
                          + " first"
                      : "the group has gone on without it; see view() after the next collective"
                          + " call")));
    } else {

      transferQueue.add(transfer, position);
      markActive(transferQueue);
    }
  }

  /**
   * A rank refers to the worker that held it in our last round. A replacement is not at the same
   * point of the program until both have finished a round, and from then on what the previous
   * holder sent is stale.
   */
  private @Nullable PeerTransferQueue queueOf(int rank) {
    ActiveView activeView = sequencer.activeView();
    return Stream.concat(
            activeView == null ? Stream.empty() : activeView.peers.stream(),
            activeQueues.stream().map(PeerTransferQueue::peer))
        .filter(peer -> heldRankInLastRound(peer, rank))
        .max(Comparator.comparingInt(peer -> peer.firstView))
        .map(peer -> peer.transferQueue)
        .orElse(null);
  }

  private boolean heldRankInLastRound(RemotePeer peer, int rank) {
    return peer.memberInfo.rank() == rank && peer.firstView <= lastRoundView;
  }

  /**
   * Makes all progress that needs no more input.
   *
   * @throws GradwireException if a transfer has failed in a way that fails the group
   */
  void advance(MemberInfo self) {
    for (Iterator<PeerTransferQueue> all = activeQueues.iterator(); all.hasNext(); ) {
      PeerTransferQueue transferQueue = all.next();
      pairing.inspect(self.rank(), transferQueue);
      transferQueue.advance(self, pairing);
      pairing.inspect(self.rank(), transferQueue);
      PeerTransfer waiting = transferQueue.oldestTransfer();
      String loss = transferQueue.peer().lossReason();
      if (waiting == null) {
        if (!transferQueue.hasPendingInput()) {
          all.remove();
        }
      } else if (loss != null && elastic) {
        transferQueue.fail(
            transfer ->
                new IllegalStateException(
                    transfer.errorPrefix() + loss + ", and the group goes on without it"));
      } else if (loss != null) {
        throw new GroupLostException(
            waiting.errorPrefix() + FailureDetector.describeLoss(transferQueue.peer()));
      } else if (transferQueue.isOverdue()) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "%snot finished after %s: %s has not %s; make a receive for each send, and raise"
                    + " GRADWIRE_CALL_TIMEOUT if it is only slow",
                waiting.errorPrefix(),
                UnitParser.format(Duration.ofNanos(waiting.timeoutNs())),
                transferQueue.peer().memberInfo,
                waiting.isSend() ? "taken it all" : "sent it all"));
      }
    }
    pairing.tell(sequencer.activeView());
  }

  /** Fails every transfer, and drops the received data. */
  void fail(Function<PeerTransfer, RuntimeException> cause) {
    activeQueues.forEach(transferQueue -> transferQueue.fail(cause));
    activeQueues.clear();
  }
}
