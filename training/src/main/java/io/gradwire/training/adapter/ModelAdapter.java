package io.gradwire.training.adapter;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;

/**
 * A framework's model and optimizer, as a replica sees them. Implement it, and pass it to {@link
 * ReplicaDriver#open}. Plain SGD needs only the four methods that have no default. Methods that
 * later versions add will have defaults.
 *
 * <p>The adapter owns all tensors, which may be in host or GPU memory. The replica asks for a
 * tensor each time that it needs it, and reads and overwrites it only during the replica's own
 * calls or another call of its communicator. It calls the adapter at those times too, one call at a
 * time.
 */
public interface ModelAdapter {
  /** The names, shapes and kinds of the parameters, in the tensors' order. It must not change. */
  Layout layout();

  /** A writable view of all weights. */
  Tensor weights();

  /**
   * A writable view of the gradient, with the weights' length and data type. The replica also uses
   * it as scratch memory, so zero or overwrite it for each batch.
   */
  Tensor gradient();

  /**
   * Makes one optimizer step from {@link #gradient}, which now holds the mean over the round. The
   * replica also calls it for steps in which this worker had no batch. Given the same weights,
   * state and gradient, it must produce the same bits on every worker.
   *
   * <p>It either changes the weights, or leaves that to {@link #applyPendingUpdate}.
   */
  void runOptimizer(Round round);

  /**
   * A writable view of everything that the optimizer carries from step to step, such as momentum.
   * Joiners and checkpoints get it. It must have its full length before the first step. The default
   * is empty.
   */
  default Tensor optimizerState() {
    return Tensor.concat(List.of());
  }

  /**
   * Hands the optimizer's momentum to a compression that {@linkplain SgdMomentum#isAppliedBy
   * applies momentum itself}, such as {@code dgc}. It is called once, while the replica opens. From
   * then until {@link #release}, {@link #runOptimizer} must add no momentum.
   *
   * <p>The default takes an optimizer without state for plain SGD, and refuses any other.
   *
   * @throws IllegalArgumentException from {@link SgdMomentum#unsupportedOptimizer}, unless the
   *     optimizer is SGD with one constant momentum
   */
  default SgdMomentum handOverMomentum(Compression compression) {
    if (optimizerState().length() > 0) {
      throw SgdMomentum.unsupportedOptimizer(
          compression, "the optimizer has state, and its adapter does not hand over a momentum");
    }
    return SgdMomentum.NONE;
  }

  /**
   * Changes this worker's gradient before it is reduced. After {@link #handOverMomentum}, clip it
   * and add weight decay here, since those come before the momentum. It is not called for steps
   * that a worker makes alone, as under local updates.
   */
  default void prepareGradient() {}

  /**
   * The kind of optimizer, from which the spec {@code local} derives its settings. It is read once,
   * while the replica opens, and must be the same on every worker. Override it for Adam, or many
   * workers will learn less than they could.
   */
  default OptimizerTraits optimizerTraits() {
    return OptimizerTraits.UNKNOWN;
  }

  // Settings

  /**
   * The settings that a program can change while it trains, such as the learning rate, by names
   * that are the same in every process. Joiners and checkpoints get their values.
   */
  default Map<String, Hyperparameter> hyperparameters() {
    return Map.of();
  }

  /**
   * An object that equals an earlier one only if no hyperparameter has changed in between. An
   * elastic job looks for changes in every step, so override this if {@link #hyperparameters} is
   * slow.
   */
  default Optional<Object> hyperparameterVersion() {
    return Optional.empty();
  }

  /** Called after the replica has set hyperparameters. The optimizer's state may move here. */
  default void onHyperparametersChanged() {}

  /**
   * Describes the optimizer in phrases such as "the rate 0.1". Workers whose phrases differ fail
   * with an error that quotes them. The default lists the hyperparameters.
   */
  default List<String> describeOptimizer() {
    return hyperparameters().entrySet().stream()
        .map(each -> each.getKey() + " " + each.getValue().value())
        .sorted()
        .toList();
  }

  // Counters and random numbers

  /** The number of steps that the model has made. It is read once, while the replica opens. */
  default long stepCount() {
    return 0;
  }

  /**
   * The framework's own count of epochs, if it has one. The framework must add one to it after each
   * {@link ReplicaDriver#endEpoch}.
   */
  default OptionalLong epochCount() {
    return OptionalLong.empty();
  }

  /**
   * Sets the numbers of finished steps and epochs, which schedules and Adam's bias correction must
   * follow. It is called before every {@link #runOptimizer}, and when the counts jump. After {@link
   * ReplicaDriver#onBatch}, the framework may add one to the step.
   */
  default void setCounts(long steps, long epochs) {}

  /** The state of this thread's generator for dropout, for checkpoints. Empty if there is none. */
  default byte[] randomState() {
    return new byte[0];
  }

  /** Restores {@link #randomState}. Ignore a state that another framework has saved. */
  default void setRandomState(byte[] state) {}

  // For tensors that are copies, or that move

  /**
   * Called when the program may have changed the model since the replica last read it. Drop or
   * update any copies here.
   */
  default void refresh() {}

  /**
   * Called after the replica has overwritten the weights or the optimizer's state. If those tensors
   * are copies, write them back to the framework here.
   */
  default void onOverwritten() {}

  // For frameworks that change the weights themselves, after ReplicaDriver.onBatch has returned

  /**
   * Does what the framework does after {@link ReplicaDriver#onBatch}: it applies the update that
   * {@link #runOptimizer} has left in the gradient, and any constraints. The replica calls it for a
   * step outside a batch, or if it needs the new weights at once.
   *
   * <p>When {@code onBatch} returns, the gradient holds what the framework has still to apply. That
   * is zero if the replica has accumulated the batch, skipped the step or applied it already.
   */
  default void applyPendingUpdate() {}

  /**
   * Applies the constraints that the framework puts on the weights after every batch, such as a
   * maximum norm. The replica calls it once for each batch that others had and this worker lacked,
   * so that all workers keep the same weights.
   */
  default void applyConstraints() {}

  // Closing and attaching again

  /**
   * The object that holds the weights. If it is attached to the same communicator again, its
   * checkpoints continue the same run.
   */
  default Object modelObject() {
    return this;
  }

  /**
   * Called once, when the replica has closed or has failed to open, to restore the model's own
   * configuration. Closing throws what this throws.
   */
  default void release() {}
}
