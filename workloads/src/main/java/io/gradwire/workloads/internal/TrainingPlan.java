package io.gradwire.workloads.internal;

import io.gradwire.compress.Compression;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.workloads.internal.data.Task;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/**
 * How to train.
 *
 * @param batch the examples of one worker in a step
 * @param denseSteps how many dense steps to time afterwards, for comparison
 * @param stopAt the step at which this run ends, which is {@code steps} unless a later run is to go
 *     on
 * @param checkpoint the folder to resume from and save to, if any
 */
public record TrainingPlan(
    ReplicaOptions replica,
    Optimizer optimizer,
    int steps,
    int batch,
    double rate,
    long seed,
    int denseSteps,
    int stopAt,
    @Nullable Path checkpoint,
    int checkpointEvery) {
  /** A plan that runs to its end, and saves nothing. */
  public TrainingPlan(
      Compression compression, int steps, int batch, double rate, long seed, int denseSteps) {
    this(
        ReplicaOptions.of(compression),
        Optimizer.NESTEROV,
        steps,
        batch,
        rate,
        seed,
        denseSteps,
        steps,
        null,
        steps);
  }

  /** Refuses a task that is too small for one step. */
  public void requireFit(Task task, int workers) {
    if ((long) workers * batch > task.train().size()) {
      throw new IllegalArgumentException(
          "a step takes %d x %d examples, but there are only %d to train on; lower the batch size"
              .formatted(workers, batch, task.train().size()));
    }
  }
}
