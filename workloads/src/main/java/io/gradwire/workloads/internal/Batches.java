package io.gradwire.workloads.internal;

import io.gradwire.workloads.internal.data.Examples;
import java.util.Random;

/**
 * A rank's batch for each step. All ranks shuffle alike and take neighbouring slices, so N workers
 * see what one worker would on N times the batch. A batch depends on rank and step alone, so a
 * worker that resumes or joins goes on where the group is, and a missing rank's examples are
 * skipped.
 */
final class Batches {
  private final Examples all;
  private final Random random;
  private final int batch;
  private final int offset;
  private final int stride;
  private Examples order;
  private long pass;

  Batches(Examples all, TrainingPlan plan, int rank, int size) {
    this.all = all;
    random = new Random(plan.seed());
    batch = plan.batch();
    offset = rank * batch;
    stride = size * batch;
    order = all.shuffled(random);
  }

  /** Passes over the data only go forward. */
  Examples at(long step) {
    int stepsInPass = all.size() / stride;
    for (; pass < step / stepsInPass; pass++) {
      order = all.shuffled(random);
    }
    int from = (int) (step % stepsInPass) * stride + offset;
    return order.slice(from, from + batch);
  }
}
