package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** A framework's model and optimizer, as the replica needs them. All tensors are live views. */
public interface Learner {
  Layout layout();

  Tensor weights();

  /** The program's object that has the weights, by which a second attach knows the model. */
  Object holder();

  Tensor gradient();

  /** Empty if the optimizer has no state. */
  Tensor optimizerState();

  /** Says what the optimizer is, in words that are equal on ranks where it is equal. */
  List<String> describeOptimizer();

  /** What a program can change while it trains, by names that are the same in every process. */
  default Map<String, Hyperparameter> hyperparameters() {
    return Map.of();
  }

  /**
   * The raw values behind those, for a learner that takes long to print them. Two lists are equal
   * only if no hyperparameter has changed between them.
   */
  default Optional<List<Object>> hyperparameterValues() {
    return Optional.empty();
  }

  /** Says that some of those have been set. The optimizer's state may move to other tensors. */
  default void hyperparametersChanged() {}

  /** The state of the generator that dropout draws from on this thread. Empty if there is none. */
  default byte[] randomState() {
    return new byte[0];
  }

  /** Ignores the state of another framework. */
  default void setRandomState(byte[] state) {}

  /** The model's own counts, which its schedules follow. */
  Counts counts();

  void setCounts(Counts counts);

  /** Catches up with what the user has done to the model since the last batch. */
  void refresh();

  /** Drops any copy of the weights, so that a check sees the model's own. It refuses nothing. */
  default void reread() {}

  /**
   * Says that the weights or the optimizer's state have been overwritten through their tensors. A
   * learner whose framework gave it copies writes them back.
   */
  default void overwritten() {}

  /** Does what comes before the reduction to this rank's mean gradient. */
  void prepare();

  /** Turns the reduced gradient into the update, in place. */
  void computeUpdate(Round round);

  /**
   * Does to the weights what the framework would have done in batches that made no update. A rank
   * with fewer batches than the others must not drift from them.
   */
  void skipBatches(int count);

  /** Applies the update, for a round that this rank has no batch in. */
  void applyUpdate();

  /** Gives the model its own configuration back, and throws a failure that the framework hid. */
  void release();

  /** How far training has come. */
  record Counts(long step, long epoch) {}
}
