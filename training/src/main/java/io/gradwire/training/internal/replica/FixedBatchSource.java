package io.gradwire.training.internal.replica;

import io.gradwire.training.internal.data.FixedShard;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy.IdleOutcome;
import java.util.function.BooleanSupplier;

/**
 * The batches of a worker that keeps its samples from epoch to epoch. A worker that resumes or
 * joins finds its place from the steps that the epoch has had.
 */
final class FixedBatchSource implements AssignedBatches.BatchSource {
  private final ModelState model;
  private final FixedShard shard;
  private final boolean followsSteps;
  private final BooleanSupplier endsEarly;
  private final Runnable endEpoch;
  private long nextBatch;
  private long epoch = -1;
  private int replacements;

  /**
   * Starts at the model's position.
   *
   * @param followsSteps whether the step alone decides each batch, as it must for the stages of a
   *     pipeline to agree. Otherwise batches are counted, since a step may also be another
   *     worker's.
   * @param endsEarly whether to hand out no more batches before {@code endEpoch}
   */
  FixedBatchSource(
      ModelState model,
      FixedShard shard,
      boolean followsSteps,
      BooleanSupplier endsEarly,
      Runnable endEpoch) {
    this.model = model;
    this.shard = shard;
    this.followsSteps = followsSteps;
    this.endsEarly = endsEarly;
    this.endEpoch = endEpoch;
  }

  @Override
  public long[] take(long currentEpoch) {
    if (followsSteps || epoch != currentEpoch || replacements != model.replacements()) {
      int perStep = model.options().batchesPerRound();
      long stepsPerEpoch = (shard.maxBatches() + perStep - 1) / perStep;
      nextBatch =
          model.samples().stepsInEpoch(model.step(), currentEpoch, stepsPerEpoch) * perStep
              + model.batches();
      markCurrent();
    }
    return endsEarly.getAsBoolean() ? new long[0] : shard.batch(epoch, nextBatch);
  }

  @Override
  public boolean followsSteps() {
    return followsSteps;
  }

  private void markCurrent() {
    epoch = model.epoch();
    replacements = model.replacements();
  }

  @Override
  public void onBatchTrained() {
    nextBatch++;
  }

  @Override
  public IdleOutcome idle() {
    endEpoch.run();
    nextBatch = 0;
    markCurrent();
    return IdleOutcome.EPOCH_END;
  }
}
