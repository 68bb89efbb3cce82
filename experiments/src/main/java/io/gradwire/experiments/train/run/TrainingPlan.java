package io.gradwire.experiments.train.run;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The hyperparameters and options of a {@link TrainingRun}.
 *
 * @param pipeline how the model is split into stages, or null; its gradient compression is that of
 *     {@code replica}
 * @param batch the number of examples for one replica in a step
 * @param denseSteps how many uncompressed steps to time afterwards, for comparison
 * @param stopAt the step at which this run ends; less than {@code steps} if a later run will resume
 *     it
 * @param checkpoint the folder to resume from and save to, or null
 * @param evalEvery the steps between two points of the learning curve, or 0 for no curve
 */
public record TrainingPlan(
    ReplicaOptions replica,
    @Nullable PipelineOptions pipeline,
    OptimizerKind optimizer,
    int steps,
    int batch,
    double learningRate,
    long seed,
    int denseSteps,
    int stopAt,
    @Nullable Path checkpoint,
    int checkpointEvery,
    int evalEvery) {
  private static final int DGC_STEPS_PER_DENSE_STEP = 8;

  /** A plan that runs to its end, and saves nothing. */
  public TrainingPlan(
      Compression compression,
      int steps,
      int batch,
      double learningRate,
      long seed,
      int denseSteps) {
    this(
        ReplicaOptions.of(compression),
        null,
        OptimizerKind.NESTEROV,
        steps,
        batch,
        learningRate,
        seed,
        denseSteps,
        steps,
        null,
        steps,
        0);
  }

  public int stages() {
    return pipeline == null ? 1 : pipeline.stages();
  }

  /** The mean bytes that a worker would send to other stages in a step, in fp32. */
  public double exactActivationBytes(TrainingWorkload workload) {
    return 2.0 * Float.BYTES * batch * workload.activationsPerExample() * (stages() - 1) / stages();
  }

  /**
   * How many {@code dgc} steps to time for comparison. Nonzero only for local updates with Nesterov
   * momentum, where {@code dgc} is the closest alternative.
   */
  int dgcSteps() {
    return optimizer == OptimizerKind.NESTEROV && LocalSgdSpec.of(replica.compression()).isPresent()
        ? DGC_STEPS_PER_DENSE_STEP * denseSteps
        : 0;
  }

  /**
   * Rejects a worker count that is not a multiple of the stages, a data set that is too small for
   * one step, and a learning curve whose snapshots do not fit in the heap.
   */
  public void validate(TrainingWorkload workload, int workers) {
    if (workers % stages() != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%d stages need a multiple of %d workers, but the job has %d",
              stages(),
              stages(),
              workers));
    }
    int replicas = workers / stages();
    if ((long) replicas * batch > workload.train().size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "a step takes %d x %d examples, but there are only %d to train on; lower the batch"
                  + " size",
              replicas,
              batch,
              workload.train().size()));
    }
    LearningCurveRecorder.requireEnoughHeap(this, workload);
  }
}
