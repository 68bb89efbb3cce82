package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.internal.exchange.RoundBufferPool;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Runs a member's rounds in one sequence across view changes.
 *
 * <p>In a new view each member stops, reports how many rounds it has finished, and waits for all
 * reports. The counts differ by at most one, since a round needs a message from every member.
 * Members that are behind get the last result from the first member that has it, and the round that
 * nobody finished is redone. So a round takes effect on every survivor or on none, at no extra cost
 * while nothing fails.
 */
final class RoundSequencer {
  /** Decides whether a member that is ready to open its round may do so now. */
  interface RoundGate {
    boolean mayOpenRound(RoundInput roundInput, ActiveView activeView);
  }

  /** For this many rounds, a joiner whose call differs from the group's is the only one to fail. */
  private static final int PROBATION_ROUNDS = 128;

  private final RoundBufferPool pool;
  private int probationRoundsLeft;
  private RoundCountTrust joinStatus = RoundCountTrust.ESTABLISHED;
  private long finishedRounds;
  private int lastView;
  private @Nullable RoundResult lastResult;
  private @Nullable ActiveView activeView;

  /** The highest round count in this view's reports, or -1 until all have arrived. */
  private long agreedRounds = -1;

  private @Nullable RoundResult forwarded;
  private final List<BulkMessage> forwardedMessages = new ArrayList<>();
  private boolean diverged;

  /** Null until the recovery in this view has finished. */
  private @Nullable RoundRunner roundRunner;

  private @Nullable RoundInput roundInput;
  private long bytesSent;

  RoundSequencer(boolean elastic) {
    pool = new RoundBufferPool(elastic);
  }

  long finishedRounds() {
    return finishedRounds;
  }

  int lastView() {
    return lastView;
  }

  RoundCountTrust joinStatus() {
    return joinStatus;
  }

  @Nullable ActiveView activeView() {
    return activeView;
  }

  @Nullable RoundInput roundInput() {
    return roundInput;
  }

  /** Returns the bytes that the latest operation has sent, in all its attempts. */
  long bytesSent() {
    return bytesSent;
  }

  boolean isOnProbation() {
    return probationRoundsLeft > 0;
  }

  boolean isRecovered() {
    return roundRunner != null;
  }

  /** Whether this is a joiner whose state has turned out to differ from the group's. */
  boolean hasDiverged() {
    return diverged;
  }

  /** Adopts the donor's position, before this worker's first view. */
  void startAt(long count, int view) {
    joinStatus = RoundCountTrust.UNVERIFIED;
    probationRoundsLeft = PROBATION_ROUNDS;
    finishedRounds = count;
    lastView = view;
  }

  void install(ActiveView next) {
    freeze();
    activeView = next;
    for (RemotePeer peer : next.peers) {
      peer.bulkStream.cancel();
      while (!peer.earlyMessages.isEmpty() && peer.earlyMessages.element().view() < next.number()) {
        peer.earlyMessages.remove().discard();
      }
      peer.send(new PeerMessage.ViewReport(next.number(), finishedRounds, lastView, joinStatus));
    }
  }

  /** Ensures that no more rounds finish in the current view. */
  void freeze() {
    if (roundRunner != null) {
      bytesSent += roundRunner.isOpen() ? roundRunner.bytesSent() : 0;
      roundRunner.discard();
    }
    roundRunner = null;
    activeView = null;
    agreedRounds = -1;
    forwarded = null;
  }

  void deliver(RemotePeer from, RoundMessage message) {
    if (activeView == null
        || message.view() > activeView.number()
        || (message.view() == activeView.number() && roundRunner == null)) {
      message.enqueueIn(from.earlyMessages);
    } else if (roundRunner != null && message.view() == activeView.number() && from.index >= 0) {
      roundRunner.deliver(from.index, message);
    } else {
      message.discard();
    }
  }

  /**
   * Accepts a result that a member has forwarded in this view. One from an older view is ignored,
   * since it would finish a round after we have reported our count.
   */
  void onForwardedResult(BulkHeader.ForwardedResult header, BulkMessage message) {
    if (activeView != null && header.view() == activeView.number()) {
      forwarded = RoundResult.read(WireReader.of(header.result()), message.payloads());
      forwardedMessages.add(message.retain());
    }
  }

  void begin(RoundInput next) {
    roundInput = next;
    bytesSent = 0;
  }

  /** Makes all possible progress. Returns the operation's result if it has finished. */
  @Nullable RoundResult advance(RoundGate gate) {
    ActiveView view = activeView;
    if (view == null) {
      return null;
    }
    if (roundRunner == null) {
      RoundResult adopted = recover(view);
      if (adopted != null) {
        return finish(adopted);
      }
    }
    RoundRunner current = roundRunner;
    RoundInput pending = roundInput;
    if (current == null || pending == null) {
      return null;
    }
    if (!current.isOpen()) {
      if (!gate.mayOpenRound(pending, view)) {
        return null;
      }
      RoundContributionMetadata contribution =
          joinStatus == RoundCountTrust.ESTABLISHED
              ? pending.contribution()
              : pending.contribution().withJoinFlag();
      current.begin(
          pending.call(),
          probationRoundsLeft,
          contribution,
          pending.exchangeFactory().createExchange(view.topology, finishedRounds, pool));
    }
    RoundResult result = current.advance();
    if (result == null) {
      return null;
    }
    bytesSent += current.bytesSent();
    return finish(result);
  }

  private RoundResult finish(RoundResult result) {
    if (!forwardedMessages.isEmpty() && roundRunner != null) {
      // This member computed the result itself, so the earlier forwarded one is no longer needed.
      forwardedMessages.forEach(BulkMessage::release);
      forwardedMessages.clear();
    }
    lastResult = pool.retainsResults() ? result : null;
    pool.finishRound();
    finishedRounds++;
    probationRoundsLeft = Math.max(0, probationRoundsLeft - 1);
    lastView = result.view();
    joinStatus = RoundCountTrust.ESTABLISHED;
    roundInput = null;
    return result;
  }

  /**
   * Advances the recovery after a view change. Returns a forwarded result if adopting it is the
   * next step.
   */
  private @Nullable RoundResult recover(ActiveView view) {
    if (diverged || (agreedRounds < 0 && !agree(view))) {
      return null;
    }
    if (finishedRounds < agreedRounds) {
      RoundResult result = forwarded;
      if (result != null && (roundInput == null || result.number() != finishedRounds)) {
        throw RoundRunner.protocolError(
            "a member",
            new MalformedMessageException("passed on the result of round " + result.number()));
      }
      return result;
    }
    // Forwarded results go first. Otherwise the next round's data would overtake and delay them.
    for (RemotePeer peer : view.peers) {
      peer.bulkStream.advance();
    }
    if (view.peers.stream().allMatch(peer -> peer.bulkStream.isIdle())) {
      roundRunner = view.startRoundsAt(finishedRounds);
      for (RemotePeer peer : view.peers) {
        while (!peer.earlyMessages.isEmpty()
            && peer.earlyMessages.element().view() == view.number()) {
          roundRunner.deliver(peer.index, peer.earlyMessages.remove());
        }
      }
    }
    return null;
  }

  /**
   * Determines the agreed round count once all reports have arrived. All members have the same
   * reports, and so decide alike.
   */
  private boolean agree(ActiveView view) {
    List<PeerMessage.ViewReport> reports = new ArrayList<>();
    for (RemotePeer peer : view.peers) {
      if (!hasReported(peer)) {
        return false;
      }
      reports.add(requireNonNull(peer.viewReport));
    }
    PeerMessage.ViewReport own =
        new PeerMessage.ViewReport(view.number(), finishedRounds, lastView, joinStatus);
    reports.add(view.selfIndex, own);
    PeerMessage.ViewReport furthest = null;
    for (PeerMessage.ViewReport report : reports) {
      if (report.joinStatus() == RoundCountTrust.ESTABLISHED
          && (furthest == null || report.finishedRounds() > furthest.finishedRounds())) {
        furthest = report;
      }
    }
    if (furthest == null) {
      throw new GroupLostException(
          "cannot join: every member that had finished a round is gone; if the job had not ended,"
              + " start all ranks again from a checkpoint");
    }
    if (joinStatus != RoundCountTrust.ESTABLISHED) {
      boolean upToDate =
          finishedRounds == furthest.finishedRounds() && lastView == furthest.lastView();
      // Invariant: a joiner's round count is checked against the members'.
      diverged = !upToDate && !isBehind(own, furthest);
      if (diverged) {
        return false;
      }
      joinStatus = RoundCountTrust.VERIFIED;
    }
    // Invariant: a round that one member has finished is never redone.
    agreedRounds = furthest.finishedRounds();
    if (reports.indexOf(furthest) == view.selfIndex) {
      forwardLastResult(view, furthest);
    }
    return true;
  }

  /** Whether a member opened the last finished round, but lacks its result. */
  private static boolean isBehind(PeerMessage.ViewReport report, PeerMessage.ViewReport furthest) {
    return report.joinStatus() != RoundCountTrust.UNVERIFIED
        && report.finishedRounds() == furthest.finishedRounds() - 1;
  }

  private void forwardLastResult(ActiveView view, PeerMessage.ViewReport own) {
    for (RemotePeer peer : view.peers) {
      if (isBehind(requireNonNull(peer.viewReport), own)) {
        RoundResult result = requireNonNull(lastResult);
        BulkHeader header =
            new BulkHeader.ForwardedResult(view.number(), WireReader.encode(result::write));
        peer.bulkStream.send(BulkMessage.of(header, result.parts()));
      }
    }
  }

  boolean hasReported(RemotePeer peer) {
    return activeView != null
        && peer.viewReport != null
        && peer.viewReport.view() == activeView.number();
  }

  /** Whether this member is waiting for the peer. */
  boolean needs(RemotePeer peer) {
    return roundRunner == null
        ? !hasReported(peer)
        : roundRunner.isOpen() && roundRunner.needs(peer.index);
  }

  /**
   * Returns the ranks that delay the round. While some have not made the call, only those are
   * listed, since the others may be waiting for them too.
   */
  List<Integer> awaitedRanks() {
    if (activeView == null) {
      return List.of();
    }
    RoundRunner open = roundRunner;
    List<RemotePeer> needed = activeView.peers.stream().filter(this::needs).toList();
    List<RemotePeer> absent =
        needed.stream().filter(peer -> open != null && !open.hasOpened(peer.index)).toList();
    return (absent.isEmpty() ? needed : absent)
        .stream().map(peer -> peer.memberInfo.rank()).toList();
  }

  /** Describes which round a member has reached, as a phrase that follows its name. */
  String describeProgress(RemotePeer peer) {
    if (roundRunner != null && roundRunner.isOpen()) {
      return roundRunner.describeProgress(peer.index);
    }
    return hasReported(peer) && peer.viewReport != null
        ? "had finished " + peer.viewReport.finishedRounds() + " rounds when the view changed"
        : "has not answered in the new view";
  }
}
