package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.SpooledFrame;
import java.io.UncheckedIOException;
import java.util.Comparator;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Takes a member out of the group. It waits until its last round is final, gives up its rank so
 * that the others continue at once, and only then sends its residuals to one successor. It tries
 * another successor only for residuals that the first has declined, since one that is merely silent
 * may have taken them.
 */
public final class LeaveProtocol implements ProtocolTask<LeaveProtocol.Outcome> {
  /** How leaving ended. */
  public enum Outcome {
    /** The last round is final, or there was none, and there was nothing to hand over. */
    LEFT,
    HANDED_OVER,
    /** The last round is final, but no successor is known to have the residuals. */
    NO_SUCCESSOR,
    /** The group had continued without this worker, and may have replaced its last round. */
    EVICTED
  }

  private final WorkerIncarnation incarnation;
  private final ProtocolConfig config;
  private final TransferableState transferableState;
  private final boolean handsOver;
  private final boolean evicted;
  private final boolean finishesJob;
  private @Nullable Map<String, Frame> pendingResiduals;
  private List<Frame> frames = List.of();
  private @Nullable RemotePeer successor;

  LeaveProtocol(
      WorkerIncarnation incarnation, ProtocolContext context, boolean handsOver, boolean evicted) {
    this.incarnation = incarnation;
    config = context.config();
    transferableState = context.state();
    this.handsOver = handsOver && config.isElastic();
    this.evicted = evicted;
    finishesJob = !handsOver && config.isElastic() && incarnation.leaderTracker.wasLeaderQueried();
    if (finishesJob) {
      incarnation.leaderTracker.markJobFinished(incarnation.sequencer.finishedRounds());
    }
    incarnation.commitBarrier.reset(finishesJob);
  }

  @Override
  public @Nullable Outcome poll() {
    if (pendingResiduals == null) {
      if (!incarnation.isActiveMember()) {
        return evicted ? Outcome.EVICTED : Outcome.LEFT;
      }
      // A group that is not elastic redoes no round, so there the confirmation only ensures that
      // our last bytes arrive. A peer's leave notice can replace our own request, unless we have
      // sent tensors to single members: only a confirmation shows that those have arrived.
      boolean declaredFinal =
          !finishesJob
              && incarnation.commitBarrier.isDeclaredFinal()
              && incarnation.peers().stream().noneMatch(peer -> peer.transferQueue.hasSent());
      if (!declaredFinal
          && !incarnation.commitBarrier.isConfirmed(
              peer -> !config.isElastic() && peer.lossReason() != null)) {
        if (incarnation.endReason() != null) {
          return Outcome.EVICTED;
        }
        incarnation.requireProgressPossible(this::errorPrefix);
        return null;
      }
      incarnation.sendLeaveNotice();
      try {
        pendingResiduals =
            new LinkedHashMap<>(handsOver ? transferableState.exportResiduals() : Map.of());
      } catch (UncheckedIOException e) {
        throw new GroupLostException("the residuals were not handed over, since " + e.getMessage());
      }
      frames = List.copyOf(pendingResiduals.values());
      if (pendingResiduals.isEmpty()) {
        return Outcome.LEFT;
      }
      incarnation.membership.leave(true);
    }
    Outcome outcome = handOver(pendingResiduals);
    if (outcome != null) {
      frames.forEach(SpooledFrame::release);
    }
    return outcome;
  }

  private @Nullable Outcome handOver(Map<String, Frame> residuals) {
    if (successor != null && successor.handoverAcks.size() >= residuals.size()) {
      Iterator<Boolean> taken = successor.handoverAcks.iterator();
      residuals.keySet().removeIf(name -> taken.next());
      if (residuals.isEmpty()) {
        return Outcome.HANDED_OVER;
      }
      successor = null;
    }
    if (incarnation.endReason() != null
        || incarnation.membership.isDown()
        || (successor != null && successor.lossReason() != null)) {
      return Outcome.NO_SUCCESSOR;
    }
    // The successor is chosen from the view without us, which also lacks the members that are
    // leaving at the same time.
    if (successor == null && incarnation.sequencer.activeView() == null) {
      RemotePeer next = chooseSuccessor();
      if (next == null) {
        return Outcome.NO_SUCCESSOR;
      }
      successor = next;
      long rounds = incarnation.sequencer.finishedRounds();
      residuals.forEach(
          (name, frame) ->
              next.bulkStream.send(new BulkHeader.ResidualHandover(name, rounds), frame));
      next.bulkStream.advance();
    }
    return null;
  }

  /** Prefers the next rank whose link is up, and skips members that have declined. */
  private @Nullable RemotePeer chooseSuccessor() {
    return incarnation.peers().stream()
        .filter(peer -> peer.lossReason() == null && !peer.sentLeaveNotice)
        .filter(peer -> peer.handoverAcks.isEmpty())
        .min(
            Comparator.<RemotePeer, Boolean>comparing(peer -> !peer.link.isUp())
                .thenComparingInt(peer -> peer.ranksAfter(incarnation.self())))
        .orElse(null);
  }

  @Override
  public String errorPrefix() {
    return pendingResiduals == null
        ? "the last round is not final: "
        : "the residuals were not handed over: ";
  }
}
