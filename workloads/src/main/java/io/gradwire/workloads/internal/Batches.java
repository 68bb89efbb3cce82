package io.gradwire.workloads.internal;

import io.gradwire.workloads.internal.data.Examples;
import java.util.Random;

/** Selects a rank's batch for each training step. All ranks shuffle identically and take adjacent slices, so N workers see the same examples as one worker with N times the batch size. A batch depends only on the rank and the step, so a worker that resumes or joins continues where the group is, and a missing rank's examples are skipped. */
final class Batches {
  private final Examples all;
  private final Random random;
  private final int batch;
  private final int offset;
  private final int stride;
  private Examples order;
  private long pass;

  /** In a pipeline each replica gets a fixed subset of the examples, because its stages keep an activation buffer for each example. */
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

  /** Returns the batch of a step, which must not be in an earlier epoch than the previous call's. */
  Examples at(long step) {
    int stepsInPass = stepsInPass();
    for (; pass < step / stepsInPass; pass++) {
      order = all.shuffled(random);
    }
    int from = (int) (step % stepsInPass) * stride + offset;
    return order.slice(from, from + batch);
  }
}
