package io.gradwire.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.training.TrainingConfig;
import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.djl.internal.BlockReplica;
import io.gradwire.training.ReplicaOptions;

/**
 * Makes a DJL model train with a group.
 *
 * <pre>{@code
 * try (Communicator world = Communicator.fromEnvironment();
 *     ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "topk:density=0.01")) {
 *   trainer.initialize(inputShape);
 *   EasyTrain.fit(trainer, epochs, myShard, validation);
 * }
 * }</pre>
 */
public final class GradwireDjl {
  private GradwireDjl() {}

  /** Makes a trainer with a compression spec. */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, String spec) {
    return newTrainer(model, config, world, ReplicaOptions.of(spec));
  }

  /** Makes a trainer with a compression. */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, Compression compression) {
    return newTrainer(model, config, world, ReplicaOptions.of(compression));
  }

  /**
   * Stands in for {@code model.newTrainer(config)}. The ranks first meet in {@link
   * ReplicaTrainer#initialize}.
   *
   * @throws IllegalArgumentException if the model cannot train this way, such as with {@code dgc}
   *     under Adam or on several devices
   */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, ReplicaOptions options) {
    requireNonNull(world, "world");
    BlockReplica.prepare(model, config, options);
    return new ReplicaTrainer(model, config, world, options);
  }
}
