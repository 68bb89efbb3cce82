package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ExampleSet;
import java.util.List;
import java.util.Random;

/**
 * Selects a rank's batch for each training step. All ranks shuffle identically and take adjacent
 * slices, so N workers see the same examples as one worker with N times the batch size. A batch
 * depends only on the rank and the step, so a worker that resumes or joins continues where the
 * group is, and a missing rank's examples are skipped. An elastic job of whole models has the
 * replica assign its data instead.
 */
final class BatchSampler {
  private final ExampleSet all;
  private final Random random;
  private final int batch;
  private final int offset;
  private final int stride;
  private ExampleSet shuffled;
  private long epoch;

  /**
   * In a pipeline each replica gets a fixed subset of the examples, because its stages keep an
   * activation buffer for each example.
   */
  static BatchSampler of(TrainingWorkload workload, TrainingPlan plan, int rank, int size) {
    if (plan.stages() == 1) {
      List<ExampleSet> shards = workload.shards();
      int shard = rank % shards.size();
      int readers = (size - 1 - shard) / shards.size() + 1;
      return new BatchSampler(shards.get(shard), plan, rank / shards.size(), readers);
    }
    ExampleSet all = workload.train();
    int shardSize = all.size() / (size / plan.stages());
    int from = rank / plan.stages() * shardSize;
    return new BatchSampler(all.slice(from, from + shardSize), plan, 0, 1);
  }

  private BatchSampler(ExampleSet all, TrainingPlan plan, int rank, int size) {
    this.all = all;
    random = new Random(plan.seed());
    batch = plan.batch();
    offset = rank * batch;
    stride = size * batch;
    shuffled = all.shuffled(random);
  }

  int stepsPerEpoch() {
    return all.size() / stride;
  }

  /**
   * Returns the batch of a step, which must not be in an earlier epoch than the previous call's.
   */
  ExampleSet batchAt(long step) {
    int stepsPerEpoch = stepsPerEpoch();
    for (; epoch < step / stepsPerEpoch; epoch++) {
      shuffled = all.shuffled(random);
    }
    int from = (int) (step % stepsPerEpoch) * stride + offset;
    return shuffled.slice(from, from + batch);
  }
}
