package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.internal.exchange.Call;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;

/** How a replica's gradients become the group's update, and where the state of that lives. */
interface Updates {
  /** Makes the ranks' models equal, or gives this one the state of a group that is running. */
  void start();

  /**
   * Takes this rank's part in a round. The learner's gradient is then what {@link
   * ModelState#finishStep} needs.
   */
  Round reduce(double examples);

  /** Whether this worker's next call is its first in a group that is running. */
  boolean isJoining();

  /**
   * Gives every member the members' notes by rank, once they agree on a call and on what {@code
   * more} adds to it. Gives nothing to a worker that the others have gone on without.
   */
  Optional<SortedMap<Integer, byte[]>> meet(Call door, UnaryOperator<Call> more, byte[] note);

  /** Whether the learner's weights are the exact ones. */
  default boolean isExact() {
    return true;
  }

  /** Makes them so. All ranks call it between the same two rounds. */
  default void makeExact() {}

  /** Whether closing is still to involve the other ranks. */
  boolean endsTogether();

  void save(Path folder);

  /** See {@link Checkpoints#load}. */
  boolean load(Path folder, boolean resumes);

  void close();
}
