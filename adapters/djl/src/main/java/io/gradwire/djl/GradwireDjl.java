package io.gradwire.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.djl.internal.AssignedSampler;
import io.gradwire.djl.internal.DjlBlockReplica;
import io.gradwire.djl.internal.DjlStage;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.TrainingLoop;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;

/**
 * The entry point for training a DJL model on a group of workers.
 *
 * <pre>{@code
 * GradwireDjl.train(model, config, samples, TrainingOptions.of(folder).epochs(3));
 * }</pre>
 *
 * <p>To write the loop yourself, use {@link #newTrainer(Model, TrainingConfig, Communicator,
 * String) newTrainer}.
 */
public final class GradwireDjl {
  private GradwireDjl() {}

  /**
   * Trains a model on a dataset that every worker can read, and exports it with {@code Model.save}.
   * The dataset's own sampler is not used. See {@link TrainingLoop#run} for what it does, returns
   * and throws.
   */
  public static Optional<Path> train(
      Model model, TrainingConfig config, RandomAccessDataset samples, TrainingOptions options)
      throws IOException, TranslateException {
    samples.prepare();
    return new DjlTrainingLoop(model, config, samples).run(samples.size(), options);
  }

  /**
   * Returns the batches of {@code Replica.assignData} as a sampler. A pass over a dataset with this
   * sampler is the rest of the running epoch. Give the trainer no executor, which would prefetch.
   */
  public static Sampler sampler(DataAssignment data) {
    return new AssignedSampler(requireNonNull(data, "data"));
  }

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
