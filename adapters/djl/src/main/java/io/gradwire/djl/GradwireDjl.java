package io.gradwire.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.TrainingConfig;
import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.djl.internal.BlockReplica;
import io.gradwire.djl.internal.DjlStage;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.SteppedReplica;

/**
 * Makes a DJL model train with a group.
 *
 * <pre>{@code
 * try (Communicator world = Communicator.fromEnvironment();
 *     ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "topk:density=0.01")) {
 *   trainer.initialize(inputShape);
 *   while (trainer.replica().epoch() < epochs) {
 *     EasyTrain.fit(trainer, 1, myShard, validation);
 *   }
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
   * ReplicaTrainer#initialize}. Parameters that you have frozen stay frozen, in a loaded model too.
   *
   * @throws IllegalArgumentException if the model cannot train this way, such as with {@code dgc}
   *     under Adam or on several devices
   */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, ReplicaOptions options) {
    ReplicaOptions suited = SteppedReplica.suit(requireNonNull(world, "world"), options);
    BlockReplica.prepare(model, config, suited);
    return new ReplicaTrainer(model, config, world, suited);
  }

  /**
   * Trains this worker's stage of a model that is split into blocks, and initializes it. Every rank
   * must call it. One array crosses each boundary, with a row for each example. Close the pipeline
   * before its model.
   *
   * @param stage holds only this worker's block
   * @param config gives the optimizer and initializers, and on the last stage the loss, which must
   *     be a mean over the examples. Its listeners and evaluators are not used.
   * @param inputShapes of this stage, as for {@code Trainer.initialize}
   * @throws IllegalArgumentException if a stage cannot train this way; the other ranks fail too
   * @throws MismatchException if the ranks' options differ, or the replicas of a stage
   */
  public static Pipeline<NDList> pipeline(
      Model stage,
      TrainingConfig config,
      Communicator world,
      PipelineOptions options,
      Shape... inputShapes) {
    return DjlStage.open(stage, config, world, options, inputShapes);
  }
}
