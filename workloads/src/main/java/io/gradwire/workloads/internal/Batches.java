package io.gradwire.workloads.internal;

import io.gradwire.View;
import io.gradwire.workloads.internal.data.Examples;
import java.util.Random;

/**
 * A rank's batches, without end. All ranks shuffle alike and take neighbouring slices, so N workers
 * see what one worker would on N times the batch.
 */
final class Batches {
  private final Examples all;
  private final Random random;
  private final int batch;
  private final int offset;
  private final int stride;
  private Examples order;
  private int next;

  Batches(Examples all, TrainingPlan plan, View view) {
    this.all = all;
    random = new Random(plan.seed());
    batch = plan.batch();
    offset = view.index() * batch;
    stride = view.members().size() * batch;
    order = all.shuffled(random);
  }

  Examples next() {
    if (next + stride > order.size()) {
      order = all.shuffled(random);
      next = 0;
    }
    int from = next + offset;
    next += stride;
    return order.slice(from, from + batch);
  }
}
