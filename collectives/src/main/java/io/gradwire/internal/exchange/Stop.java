package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One thing that a member does with a piece: it makes or receives a term or a sum and sends that
 * on, or it delivers the piece.
 */
final class Stop {
  /** The slot of a delivery. */
  static final int DELIVERY = -1;

  final Route route;

  /** Whose terms it holds; see {@link Itinerary}. */
  final int slot;

  /** The member that sends it, or this one if it is made here. */
  final int from;

  final List<Integer> to = new ArrayList<>(0);

  /** What is merged or delivered here. */
  final List<Stop> inputs = new ArrayList<>(0);

  /** The stops that wait for this one, and for how many this one still waits. */
  final List<Stop> next = new ArrayList<>(1);

  int missing;

  /** Whether it is here, or is known to hold nobody's term. */
  boolean reached;

  @Nullable PagedFrame frame;
  long receivedBytes;

  /** How many sends and other stops still need the frame. */
  int uses;

  Stop(Route route, int slot, int from) {
    this.route = route;
    this.slot = slot;
    this.from = from;
  }

  Stop sendTo(List<Integer> members) {
    to.addAll(members);
    uses += members.size();
    return this;
  }

  Stop madeOf(List<Stop> terms) {
    for (Stop term : terms) {
      inputs.add(term);
      term.uses++;
      waitFor(term);
    }
    return this;
  }

  void waitFor(Stop earlier) {
    earlier.next.add(this);
    missing++;
  }
}
