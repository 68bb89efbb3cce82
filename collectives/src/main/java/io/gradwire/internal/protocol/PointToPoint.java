package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.NotJoinedException;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.UnitParser;
import java.util.BitSet;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Runs one incarnation's sends and receives, with one {@link PeerTransferQueue} for each peer. What
 * a peer sent before it left can still be received.
 */
final class PointToPoint {
  static final String SAME_STEP_REMEDY =
      "in an elastic job, make each send and its receive between the same two collective calls";

  private final boolean elastic;
  private final RoundSequencer sequencer;
  private final SendReceiveTags tags;

  /**
   * The {@linkplain #direction directions} that are {@linkplain SendReceiveTags out of step}. Every
   * member keeps them all and tells each joiner, since the workers that replace the two ends run
   * the same program.
   */
  private final BitSet outOfStep = new BitSet();

  /** The queues that have transfers or received data, oldest first. */
  private final Set<PeerTransferQueue> activeQueues = new LinkedHashSet<>();

  /** The view of the last round or, before any round, this worker's first view. */
  private int lastRoundView = -1;

  PointToPoint(boolean elastic, RoundSequencer sequencer) {
    this.sequencer = sequencer;
    this.elastic = elastic;
    tags = new SendReceiveTags(elastic);
  }

  void beforeViewInstall(ActiveView activeView) {
    lastRoundView = lastRoundView < 0 ? activeView.number() : lastRoundView;
    // This arrives before our first message of a round, and so before a joiner's first transfer.
    announceOutOfStep(activeView);
  }

  private void announceOutOfStep(@Nullable ActiveView activeView) {
    if (activeView != null && !outOfStep.isEmpty()) {
      activeView.peers.forEach(peer -> peer.send(new PeerMessage.StepMismatch(outOfStep)));
    }
  }

  private static int direction(int sender, int receiver) {
    return sender * WorkerSettings.MAX_SIZE + receiver;
  }

  void onRoundBegun(boolean isJoinPoint) {
    tags.onRoundBegun(sequencer.finishedRounds(), isJoinPoint);
  }

  void onRoundFinished(int self, RoundResult result) {
    List<Integer> joined = result.joinedRanks();
    tags.onRoundFinished(result.view() != lastRoundView || !joined.isEmpty());
    if (!joined.contains(self)) {
      joined.forEach(this::dropFormerHolders);
    }
    lastRoundView = result.view();
  }

  /** Drops what the earlier holders of a joiner's rank have left behind. */
  private void dropFormerHolders(int rank) {
    for (PeerTransferQueue transferQueue : List.copyOf(activeQueues)) {
      if (heldRankInLastRound(transferQueue.peer(), rank)) {
        transferQueue.fail(
            transfer ->
                transfer.fail(IllegalStateException::new, "another worker has taken that rank"));
        activeQueues.remove(transferQueue);
      }
    }
  }

  void onMessage(PeerMessage.StepMismatch mismatch) {
    outOfStep.or(mismatch.directions());
  }

  void markActive(PeerTransferQueue transferQueue) {
    activeQueues.add(transferQueue);
  }

  /** See {@link MemberStateMachine#start}. */
  void start(int self, PeerTransfer transfer) {
    if (sequencer.joinStatus() != RoundCountTrust.ESTABLISHED || sequencer.activeView() == null) {
      transfer.fail(NotJoinedException::new, MemberStateMachine.NOT_JOINED);
      return;
    }
    PeerTransferQueue transferQueue = queueOf(transfer.rank);
    if (transferQueue == null) {
      transfer.fail(
          IllegalStateException::new,
          "the group has gone on without it; see view() after the next collective call");
    } else if (outOfStep.get(
        transfer.isSend ? direction(self, transfer.rank) : direction(transfer.rank, self))) {
      failOutOfStep(transfer);
    } else {
      transferQueue.add(transfer, tags.current());
      markActive(transferQueue);
    }
  }

  private static void failOutOfStep(PeerTransfer transfer) {
    transfer.fail(
        IllegalStateException::new,
        "an earlier send or receive between these ranks had no partner in its step, so a receive"
            + " could get another step's tensor; "
            + SAME_STEP_REMEDY);
  }

  /** Fails the receives from a peer that is out of step, and tells the group. */
  private void refuse(PeerTransferQueue transferQueue, int self) {
    int direction = direction(transferQueue.peer().memberInfo.rank(), self);
    if (!outOfStep.get(direction)) {
      outOfStep.set(direction);
      announceOutOfStep(sequencer.activeView());
    }
    transferQueue.failReceives(PointToPoint::failOutOfStep);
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
      transferQueue.advance(self, tags);
      if (transferQueue.isOutOfStep()) {
        refuse(transferQueue, self.rank());
      }
      PeerTransfer waiting = transferQueue.oldestTransfer();
      String loss = transferQueue.peer().lossReason();
      if (waiting == null) {
        if (!transferQueue.hasPendingInput()) {
          all.remove();
        }
      } else if (loss != null && elastic) {
        transferQueue.fail(
            transfer ->
                transfer.fail(
                    IllegalStateException::new, loss + ", and the group goes on without it"));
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
                UnitParser.format(waiting.timeout),
                transferQueue.peer().memberInfo,
                waiting.isSend ? "taken it all" : "sent it all"));
      }
    }
  }

  /** Passes every transfer to an action that fails it, and drops the received data. */
  void fail(Consumer<PeerTransfer> failure) {
    for (PeerTransferQueue transferQueue : activeQueues) {
      transferQueue.fail(failure);
      transferQueue.received.clear();
    }
    activeQueues.clear();
  }
}
