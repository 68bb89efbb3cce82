package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One step of an {@link Itinerary}. It either produces or receives an addend or a sum and sends it on, or it delivers a chunk to the caller. */
final class Stop {
  /** The slot value that marks a delivery step. */
  static final int DELIVERY = -1;

  final Route route;

  /** Which addend or sum the step holds; see {@link Itinerary}. */
  final int slot;

  /** The member that sends the data, or this member if it is produced here. */
  final int from;

  final List<Integer> to = new ArrayList<>(0);

  /** The steps whose data this step merges or delivers. */
  final List<Stop> inputs = new ArrayList<>(0);

  /** The steps that wait for this one. */
  final List<Stop> next = new ArrayList<>(1);

  int missing;

  /** Whether the data is complete, or the slot is known to have no contributor. */
  boolean reached;

  @Nullable PagedFrame frame;
  long receivedBytes;

  /** How many sends and other steps still need the frame. */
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
