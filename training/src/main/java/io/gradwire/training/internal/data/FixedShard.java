package io.gradwire.training.internal.data;

import java.util.stream.LongStream;

/**
 * One of several equal parts of a data set, which has the same samples in every epoch. A seeded
 * order picks them, so that sorted data does not give each shard other classes.
 */
public record FixedShard(SamplePlan plan, int index, int count) {

  private long start(int shard) {
    return plan.size() / count * shard + Math.min(shard, plan.size() % count);
  }

  /** The batches of the largest shard in an epoch. */
  public long maxBatches() {
    return (start(1) + plan.batchSize() - 1) / plan.batchSize();
  }

  /** The sample indexes of an epoch's batch. It is empty after the last. */
  public long[] batch(long epoch, long number) {
    long first = start(index);
    long length = start(index + 1) - first;
    SeededPermutation split = new SeededPermutation(plan.size(), plan.seed(), -1);
    SeededPermutation order = new SeededPermutation(length, plan.seed(), epoch * count + index);
    long from = Math.min(number, length / plan.batchSize() + 1) * plan.batchSize();
    return LongStream.range(from, Math.min(length, from + plan.batchSize()))
        .map(position -> split.at(first + order.at(position)))
        .toArray();
  }
}
