package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.NotJoinedException;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Queue;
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
  static final String SAME_STEP_REMEDY =
      "in an elastic job, make each send and its receive between the same two collective calls";

  /** A transfer that gets its tag once the calls that the program made before it have finished. */
  private record WaitingTransfer(PeerTransfer transfer, BooleanSupplier hasEarlierCall) {}

  private final boolean elastic;
  private final RoundSequencer sequencer;
  private final TransferTags tags;
  private final Queue<WaitingTransfer> waitingTransfers = new ArrayDeque<>();

  /**
   * The ranks with which transfers are {@linkplain PeerTransferQueue#isOutOfStep out of step}. Both
   * ends keep the rank, since a worker that replaces one of them runs the same program.
   */
  private final Set<Integer> refusedSenders = new HashSet<>();

  private final Set<Integer> refusedReceivers = new HashSet<>();

  /** The queues that have transfers or received data, oldest first. */
  private final Set<PeerTransferQueue> activeQueues = new LinkedHashSet<>();

  /** The view of the last round or, before any round, this worker's first view. */
  private int lastRoundView = -1;

  PointToPoint(boolean elastic, RoundSequencer sequencer) {
    this.sequencer = sequencer;
    this.elastic = elastic;
    tags = new TransferTags(elastic);
  }

  void beforeViewInstall(ActiveView activeView) {
    lastRoundView = lastRoundView < 0 ? activeView.number() : lastRoundView;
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
                new IllegalStateException(
                    transfer.errorPrefix() + "another worker has taken that rank"));
        activeQueues.remove(transferQueue);
      }
    }
  }

  void refuseSendsTo(int rank) {
    refusedReceivers.add(rank);
  }

  void markActive(PeerTransferQueue transferQueue) {
    activeQueues.add(transferQueue);
  }

  /** See {@link GroupProtocol#start}. */
  void add(PeerTransfer transfer, BooleanSupplier hasEarlierCall) {
    waitingTransfers.add(new WaitingTransfer(transfer, elastic ? hasEarlierCall : () -> false));
    startWaitingTransfers();
  }

  private void startWaitingTransfers() {
    while (!waitingTransfers.isEmpty()
        && !waitingTransfers.element().hasEarlierCall.getAsBoolean()) {
      start(waitingTransfers.remove().transfer);
    }
  }

  private void start(PeerTransfer transfer) {
    ActiveView activeView =
        sequencer.joinStatus() == JoinStatus.ESTABLISHED ? sequencer.activeView() : null;
    PeerTransferQueue transferQueue = activeView == null ? null : queueOf(transfer.rank());
    if (activeView == null) {
      transfer.complete(new NotJoinedException(transfer.errorPrefix() + GroupProtocol.NOT_JOINED));
    } else if (transferQueue == null) {
      transfer.complete(
          new IllegalStateException(
              transfer.errorPrefix()
                  + "the group has gone on without it; see view() after the next collective call"));
    } else if ((transfer.isSend() ? refusedReceivers : refusedSenders).contains(transfer.rank())) {
      transfer.complete(outOfStepError(transfer));
    } else {
      transferQueue.add(transfer, tags.current());
      markActive(transferQueue);
    }
  }

  private static RuntimeException outOfStepError(PeerTransfer transfer) {
    return new IllegalStateException(
        transfer.errorPrefix()
            + "an earlier send or receive between these ranks had no partner in its step, so a"
            + " receive could get another step's tensor; "
            + SAME_STEP_REMEDY);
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
    startWaitingTransfers();
    for (Iterator<PeerTransferQueue> all = activeQueues.iterator(); all.hasNext(); ) {
      PeerTransferQueue transferQueue = all.next();
      transferQueue.advance(self, tags);
      if (transferQueue.isOutOfStep()
          && refusedSenders.add(transferQueue.peer().memberInfo.rank())) {
        transferQueue.refuseReceives(PointToPoint::outOfStepError);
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
  }

  /** Fails every transfer, and drops the received data. */
  void fail(Function<PeerTransfer, RuntimeException> cause) {
    for (PeerTransferQueue transferQueue : activeQueues) {
      transferQueue.fail(cause);
      transferQueue.received.clear();
    }
    activeQueues.clear();
    while (!waitingTransfers.isEmpty()) {
      PeerTransfer transfer = waitingTransfers.remove().transfer;
      transfer.complete(cause.apply(transfer));
    }
  }
}
