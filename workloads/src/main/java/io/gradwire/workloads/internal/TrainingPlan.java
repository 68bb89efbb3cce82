package io.gradwire.workloads.internal;

import io.gradwire.compress.Compression;
import io.gradwire.workloads.internal.data.Task;

/**
 * How to train.
 *
 * @param batch the examples of one worker in a step
 * @param denseSteps how many dense steps to time afterwards, for comparison
 */
public record TrainingPlan(
    Compression compression, int steps, int batch, double rate, long seed, int denseSteps) {
  /** Refuses a task that is too small for one step. */
  public void requireFit(Task task, int workers) {
    if ((long) workers * batch > task.train().size()) {
      throw new IllegalArgumentException(
          "a step takes %d x %d examples, but there are only %d to train on; lower the batch size"
              .formatted(workers, batch, task.train().size()));
    }
  }
}
