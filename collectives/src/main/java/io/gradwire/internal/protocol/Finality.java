package io.gradwire.internal.protocol;

import java.util.function.Predicate;

/** Establishes that a member's last round is final: every other member of its view has finished it, so no later view can replace it. Until then the member must neither exit nor write a checkpoint. */
final class Finality {
  private final Sequence sequence;
  private long serial;
  private boolean finishesJob;

  /** The view in which confirmations were requested, or 0 if the request has not been sent yet. */
  private int askedView;

  /** How many rounds a peer's leave notice has declared final. */
  private long declared = -1;

  Finality(Sequence sequence) {
    this.sequence = sequence;
  }

  void farewell(Peer from, Signal.Farewell farewell) {
    from.saidFarewell = true;
    declared = Math.max(declared, farewell.finished());
  }

  /** Whether a leaving peer has already collected confirmations of our last round. This does not show that we are still a member. */
  boolean isDeclared() {
    return declared >= sequence.finished();
  }

  /** Forgets earlier confirmations. The next requests also carry whether the job is finished. */
  void askAfresh(boolean lastOfJob) {
    finishesJob = lastOfJob;
    askedView = 0;
  }

  /** Requests confirmations once in each view. Returns whether all peers have confirmed or are exempt. */
  boolean isConfirmed(Predicate<Peer> excused) {
    Circle circle = sequence.circle();
    if (circle == null || !sequence.isRecovered()) {
      return false;
    }
    if (askedView != circle.view()) {
      askedView = circle.view();
      Signal inquiry = new Signal.Inquiry(askedView, sequence.finished(), ++serial, finishesJob);
      circle.peers.forEach(peer -> peer.send(inquiry));
    }
    // Invariant: a round is final only once every peer has confirmed it.
    return circle.peers.stream()
        .allMatch(
            peer ->
                peer.confirmed == serial
                    || (peer.saidFarewell && isDeclared())
                    || excused.test(peer));
  }

  /** Confirms the peers' requests for rounds that this member has finished. */
  void answer(Circle circle) {
    for (Peer peer : circle.peers) {
      Signal.Inquiry inquiry = peer.inquiry;
      if (inquiry != null
          && inquiry.view() == circle.view()
          && inquiry.finished() <= sequence.finished()) {
        peer.inquiry = null;
        peer.send(new Signal.Confirmation(inquiry.serial()));
      }
    }
  }
}
