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

  /** In a pipeline each replica keeps its own examples, since its stages hold buffers for them. */
  static Batches of(Examples all, TrainingPlan plan, int rank, int size) {
    if (plan.stages() == 1) {
      return new Batches(all, plan, rank, size);
    }
    int share = all.size() / (size / plan.stages());
    int from = rank / plan.stages() * share;
    return new Batches(all.slice(from, from + share), plan, 0, 1);
  }

  private Batches(Examples all, TrainingPlan plan, int rank, int size) {
    this.all = all;
    random = new Random(plan.seed());
    batch = plan.batch();
    offset = rank * batch;
    stride = size * batch;
    order = all.shuffled(random);
  }

  int stepsInPass() {
    return all.size() / stride;
  }

  /** Passes over the data only go forward. */
  Examples at(long step) {
    int stepsInPass = stepsInPass();
    for (; pass < step / stepsInPass; pass++) {
      order = all.shuffled(random);
    }
    int from = (int) (step % stepsInPass) * stride + offset;
    return order.slice(from, from + batch);
  }
}
