package io.gradwire.training.internal.replica;

import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy.IdleOutcome;

/** The batches of a worker whose group shares a data set, and moves samples between its members. */
record SharedBatchSource(ModelState model, SyncStrategy strategy, Runnable countEpoch)
    implements AssignedBatches.BatchSource {

  @Override
  public long[] take(long epoch) {
    return model.samples().takeBatch();
  }

  @Override
  public void onBatchTrained() {
    model.samples().onBatchTrained();
  }

  @Override
  public IdleOutcome idle() {
    IdleOutcome outcome;
    model.samples().setWaitingForBatch(true);
    try {
      outcome = strategy.idle();
    } finally {
      model.samples().setWaitingForBatch(false);
    }
    // The gradient has served as scratch, and a framework may add the next batch's to it.
    model.clearGradient();
    if (outcome == IdleOutcome.EPOCH_END) {
      countEpoch.run();
    }
    return outcome;
  }
}
