package io.gradwire.training.internal.synchronous;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;

/**
 * How a {@link SynchronousStrategy} combines its gradients with the group's, and saves the state
 * involved: by an all-reduce, through parameter servers, or in shards.
 */
public interface GradientSync {
  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is
   * joining.
   */
  void start();

  /**
   * Takes part in one round. The model's gradient then holds what {@link ModelState#finishStep}
   * needs.
   */
  Round reduce(double examples);

  /** Whether this worker's next call is its first in a running group. */
  boolean isJoining();

  /**
   * All-gathers a message from each member, by rank, after checking that all agree on the call and
   * on what {@code extraFacts} adds to it. Returns empty if the group has dropped this worker.
   */
  Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message);

  /** Whether the model's weights are exact, rather than rounded by a codec. */
  default boolean isExact() {
    return true;
  }

  /** Makes the model's weights exact. All ranks call it between the same two rounds. */
  default void makeExact() {}

  /** Whether closing the replica should still involve the other ranks. */
  boolean shouldSyncOnClose();

  void save(Path folder);

  /** See {@link GroupCheckpointer#load}. */
  boolean load(Path folder, boolean resumes);

  void close();
}
