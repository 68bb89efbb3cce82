package io.gradwire.training.adapter;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.ReplicaFactory;

/**
 * A {@link Replica} with the two calls that an adapter makes from the framework's training loop. Do
 * not implement it; later versions add methods.
 *
 * <pre>{@code
 * try (ReplicaDriver replica = ReplicaDriver.open(world, adapter, ReplicaOptions.of("local"))) {
 *   while (replica.epoch() < epochs) {
 *     for (Batch batch : myShard) {
 *       model.backward(batch);
 *       replica.onBatch(batch.size()); // In place of the optimizer's step.
 *     }
 *     replica.endEpoch();
 *   }
 * }
 * }</pre>
 */
public interface ReplicaDriver extends Replica {
  /**
   * Opens a replica, and copies the leader's model to every rank. A worker that joins a running
   * group gets that group's model. Every rank must call it.
   *
   * @throws IllegalArgumentException if the tensors do not fit the layout, or the options cannot
   *     work with this model or in this world
   * @throws MismatchException if the ranks' layouts, optimizers or options differ
   */
  static ReplicaDriver open(Communicator world, ModelAdapter adapter, ReplicaOptions options) {
    return ReplicaFactory.open(world, adapter, options, null);
  }

  /**
   * Like {@link #open}, for {@link ReplicaOptions#ofSharded}. The given optimizer makes every step.
   * The adapter must have no optimizer state, and its {@link ModelAdapter#runOptimizer} is never
   * called.
   */
  static ReplicaDriver openSharded(
      Communicator world,
      ModelAdapter adapter,
      ReplicaOptions options,
      ShardedOptimizer optimizer) {
    return ReplicaFactory.open(world, adapter, options, requireNonNull(optimizer, "optimizer"));
  }

  /**
   * Returns the options that a replica would use in this world, for an adapter that must know them
   * before it opens one. For example, {@code dgc} becomes {@code topk} under asynchronous parameter
   * servers. It sends nothing.
   *
   * @throws IllegalArgumentException if the options cannot work in this world
   */
  static ReplicaOptions effectiveOptions(Communicator world, ReplicaOptions options) {
    return ReplicaFactory.effectiveOptions(world, options);
  }

  /**
   * Takes the place of the optimizer's step. Call it when {@link ModelAdapter#gradient} holds the
   * mean gradient of a batch. Depending on the options, it accumulates the gradient, or exchanges
   * it and calls {@link ModelAdapter#runOptimizer}.
   *
   * @param examples the number of examples in that mean, which is its weight among the ranks
   * @throws IllegalArgumentException unless {@code examples} is positive and finite
   */
  void onBatch(double examples);

  /**
   * Ends an epoch. Like {@link #sync}, it applies the steps of ranks that still have batches, until
   * all have called it. Under {@code ssp} and {@code async} it waits for no other rank. It does
   * nothing if the batches of {@link #assignData} have just ended the epoch.
   */
  void endEpoch();
}
