package io.gradwire.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.TrainingConfig;
import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.djl.internal.DjlBlockReplica;
import io.gradwire.djl.internal.DjlStage;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;

/**
 * The entry point for training a DJL model on a group of workers.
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

  /** Creates a trainer with default options and a compression spec, such as {@code "int8"}. */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, String spec) {
    return newTrainer(model, config, world, ReplicaOptions.of(spec));
  }

  /** Creates a trainer with default options and the given compression. */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, Compression compression) {
    return newTrainer(model, config, world, ReplicaOptions.of(compression));
  }

  /**
   * Creates a distributed trainer; call it in place of {@code model.newTrainer(config)}. The ranks
   * first communicate in {@link ReplicaTrainer#initialize}. Parameters that you have frozen stay
   * frozen, even in a loaded model.
   *
   * @throws IllegalArgumentException if the model cannot train with these options, such as with
   *     {@code dgc} under Adam or on several devices
   */
  public static ReplicaTrainer newTrainer(
      Model model, TrainingConfig config, Communicator world, ReplicaOptions options) {
    ReplicaOptions effectiveOptions =
        ReplicaDriver.effectiveOptions(requireNonNull(world, "world"), options);
    DjlBlockReplica.prepare(model, config, effectiveOptions);
    return new ReplicaTrainer(model, config, world, effectiveOptions);
  }

  /**
   * Initializes this worker's stage of a model that is split into blocks, and returns the pipeline
   * that trains it. Every rank must call it. Exactly one array passes from each stage to the next,
   * with a row for each example. Close the pipeline before its model.
   *
   * @param stage a model that holds only this worker's block
   * @param config gives the optimizer and initializers, and on the last stage the loss, which must
   *     be a mean over the examples. Its listeners and evaluators are not used.
   * @param inputShapes the shapes of this stage's inputs, as for {@code Trainer.initialize}
   * @throws IllegalArgumentException if a stage cannot train with these options; the other ranks
   *     fail too
   * @throws MismatchException if the ranks' options differ, or the replicas of a stage do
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
