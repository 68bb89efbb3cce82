package io.gradwire.internal.protocol;

import java.util.function.Predicate;

/**
 * Finds out that a member's last round is final: every other member of its view has finished it, so
 * no later view can replace it. Until then the member must neither exit nor write a checkpoint.
 */
final class Finality {
  private final Sequence sequence;
  private long serial;
  private boolean finishesJob;

  /** The view of the open inquiry, or 0 if it has yet to go out. */
  private int askedView;

  /** How many rounds a peer's farewell has declared final. */
  private long declared = -1;

  Finality(Sequence sequence) {
    this.sequence = sequence;
  }

  void farewell(Peer from, Signal.Farewell farewell) {
    from.saidFarewell = true;
    declared = Math.max(declared, farewell.finished());
  }

  /** Whether a peer has done the asking for us. It does not show that we are still a member. */
  boolean isDeclared() {
    return declared >= sequence.finished();
  }

  /** Forgets earlier confirmations. The next inquiries also say whether the job is finished. */
  void askAfresh(boolean lastOfJob) {
    finishesJob = lastOfJob;
    askedView = 0;
  }

  /** Asks in each view, and returns whether all have confirmed or are excused. */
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
    return circle.peers.stream()
        .allMatch(
            peer ->
                peer.confirmed == serial
                    || (peer.saidFarewell && isDeclared())
                    || excused.test(peer));
  }

  /** Answers the inquiries that can be answered. */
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
