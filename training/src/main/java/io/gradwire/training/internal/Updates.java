package io.gradwire.training.internal;

import io.gradwire.Round;
import java.nio.file.Path;
import java.util.function.Supplier;

/** How a replica's gradients become the group's update, and where the state of that lives. */
interface Updates {
  /** Makes the ranks' models equal, or gives this one the state of a group that is running. */
  void start();

  /**
   * Takes this rank's part in a round. The learner's gradient is then what {@link
   * ModelState#finishStep} needs.
   */
  Round reduce(double examples);

  /** Makes other calls of the group. */
  <T> T guard(Supplier<T> calls);

  /** Whether the learner's weights are the exact ones. */
  boolean isExact();

  /** Makes them so. All ranks call it between the same two rounds. */
  void makeExact();

  /** Whether closing is still to involve the other ranks. */
  boolean endsTogether();

  void save(Path folder);

  /** Returns false if no rank has a checkpoint. */
  boolean resume(Path folder);

  void close();
}
