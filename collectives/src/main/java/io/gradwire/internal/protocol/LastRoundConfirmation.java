package io.gradwire.internal.protocol;

import java.util.function.Predicate;

/**
 * Establishes that a member's last round is final: every other member of its view has finished it,
 * so no later view can replace it. Until then the member must neither exit nor write a checkpoint.
 */
final class LastRoundConfirmation {
  private final RoundSequencer sequencer;
  private long serial;
  private boolean finishesJob;

  /** The view in which confirmations were requested, or 0 if the request has not been sent yet. */
  private int requestView;

  /** How many rounds a peer's leave notice has declared final. */
  private long declaredFinalRounds = -1;

  LastRoundConfirmation(RoundSequencer sequencer) {
    this.sequencer = sequencer;
  }

  void onLeaveNotice(RemotePeer from, PeerMessage.LeaveNotice leaveNotice) {
    from.sentLeaveNotice = true;
    declaredFinalRounds = Math.max(declaredFinalRounds, leaveNotice.finishedRounds());
  }

  /**
   * Whether a leaving peer has already collected confirmations of our last round. This does not
   * show that we are still a member.
   */
  boolean isDeclaredFinal() {
    return declaredFinalRounds >= sequencer.finishedRounds();
  }

  /** Forgets earlier confirmations. The next requests also carry whether the job is finished. */
  void reset(boolean lastOfJob) {
    finishesJob = lastOfJob;
    requestView = 0;
  }

  /**
   * Requests confirmations once in each view. Returns whether all peers have confirmed or are
   * exempt.
   */
  boolean isConfirmed(Predicate<RemotePeer> exempt) {
    ActiveView activeView = sequencer.activeView();
    if (activeView == null || !sequencer.isRecovered()) {
      return false;
    }
    if (requestView != activeView.number()) {
      requestView = activeView.number();
      PeerMessage request =
          new PeerMessage.ConfirmRequest(
              requestView, sequencer.finishedRounds(), ++serial, finishesJob);
      activeView.peers.forEach(peer -> peer.send(request));
    }
    // Invariant: a round is final only once every peer has confirmed it.
    return activeView.peers.stream()
        .allMatch(
            peer ->
                peer.confirmedSerial == serial
                    || (peer.sentLeaveNotice && isDeclaredFinal())
                    || exempt.test(peer));
  }

  /** Confirms the peers' requests for rounds that this member has finished. */
  void answerRequests(ActiveView activeView) {
    for (RemotePeer peer : activeView.peers) {
      PeerMessage.ConfirmRequest request = peer.confirmRequest;
      if (request != null
          && request.view() == activeView.number()
          && request.finishedRounds() <= sequencer.finishedRounds()) {
        peer.confirmRequest = null;
        peer.send(new PeerMessage.Confirmation(request.serial()));
      }
    }
  }
}
