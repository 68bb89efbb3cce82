package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One step of a {@link ChunkForwardingPlan}. It either produces or receives an addend or a sum and
 * sends it on, or it delivers a chunk to the caller.
 */
final class ChunkForwardingStep {
  /** The slot value that marks a delivery step. */
  static final int DELIVERY = -1;

  final ChunkRoute route;

  /** Which addend or sum the step holds; see {@link ChunkForwardingPlan}. */
  final int slot;

  /** The member that sends the data, or this member if it is produced here. */
  final int from;

  final List<Integer> to = new ArrayList<>(0);

  /** The steps whose data this step merges or delivers. */
  final List<ChunkForwardingStep> inputs = new ArrayList<>(0);

  /** The steps that wait for this one. */
  final List<ChunkForwardingStep> dependents = new ArrayList<>(1);

  int pendingDependencies;

  /** Whether the data is complete, or the slot is known to have no contributor. */
  boolean done;

  @Nullable PagedFrame frame;
  long receivedBytes;

  /** How many sends and other steps still need the frame. */
  int remainingUses;

  ChunkForwardingStep(ChunkRoute route, int slot, int from) {
    this.route = route;
    this.slot = slot;
    this.from = from;
  }

  ChunkForwardingStep sendTo(List<Integer> members) {
    to.addAll(members);
    remainingUses += members.size();
    return this;
  }

  ChunkForwardingStep withInputs(List<ChunkForwardingStep> addends) {
    for (ChunkForwardingStep addend : addends) {
      inputs.add(addend);
      addend.remainingUses++;
      waitFor(addend);
    }
    return this;
  }

  void waitFor(ChunkForwardingStep dependency) {
    dependency.dependents.add(this);
    pendingDependencies++;
  }
}
