package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * A framework's model and optimizer, as a replica needs them. Each framework adapter implements it.
 * All tensors are live views of the model.
 */
public interface ModelAdapter {
  Layout layout();

  Tensor weights();

  /** The program's object that holds the weights. A second attach recognizes the model by it. */
  Object modelObject();

  Tensor gradient();

  /** Empty if the optimizer has no state. */
  Tensor optimizerState();

  /** Describes the optimizer. Ranks with equal optimizers return equal texts. */
  List<String> describeOptimizer();

  /**
   * The settings that a program can change while it trains, by names that are the same in every
   * process.
   */
  default Map<String, MutableHyperparameter> hyperparameters() {
    return Map.of();
  }

  /**
   * The raw values behind {@link #hyperparameters}, for an adapter that is slow to format them. Two
   * lists are equal only if no hyperparameter has changed between the calls.
   */
  default Optional<List<Object>> rawHyperparameterValues() {
    return Optional.empty();
  }

  /**
   * Called after hyperparameters have been set. The optimizer's state may move to other tensors.
   */
  default void onHyperparametersChanged() {}

  /** The state of the generator that dropout draws from on this thread. Empty if there is none. */
  default byte[] randomState() {
    return new byte[0];
  }

  /** Restores the generator's state. A state saved by another framework is ignored. */
  default void setRandomState(byte[] state) {}

  /** The model's own step and epoch counters, which its schedules follow. */
  Progress progress();

  void setProgress(Progress progress);

  /** Updates the views after whatever the program has done to the model since the last batch. */
  void refresh();

  /**
   * Drops any cached copy of the weights, so that a check sees the model's own. Unlike {@link
   * #refresh}, it rejects no change.
   */
  default void dropCachedWeights() {}

  /**
   * Called after the weights or the optimizer's state have been overwritten through their tensors.
   * An adapter whose tensors are copies writes them back to the framework.
   */
  default void onOverwritten() {}

  /**
   * Applies to this rank's mean gradient the part of the update rule that precedes the reduction.
   */
  void prepareGradient();

  /** Turns the reduced gradient into the update, in place. */
  void computeUpdate(Round round);

  /**
   * Applies what the framework does to the weights after each batch, such as constraints, for
   * batches that this rank did not run. A rank with fewer batches than the others must not drift
   * from them.
   */
  void skipBatches(int count);

  /** Applies the update, for a round that this rank has no batch in. */
  void applyUpdate();

  /**
   * Restores the model's original configuration, and throws any failure that the framework
   * swallowed.
   */
  void release();

  /** The number of steps and epochs completed. */
  record Progress(long step, long epoch) {}
}
