package io.gradwire.training.internal.replica;

import io.gradwire.training.internal.checkpoint.CheckpointContents;

/**
 * A strategy whose replicas each hold a whole model, or a whole stage, and share it through a
 * reducer.
 */
public interface ReducerStrategy extends SyncStrategy {

  /** This replica's checkpoint, for a pipeline that saves all its stages together. */
  CheckpointContents checkpointContents();

  /**
   * Makes the replicas' weights equal before the pipeline saves or closes, as all of them must be
   * doing.
   */
  default void equalizeWeights() {}

  /**
   * Makes the step that the other replicas are making, for a stage that has no gradient. It counts
   * even if no replica has one, so that all stages of a pipeline stay at the same step.
   */
  void stepWithoutBatch();

  /** Called before the pipeline loads the contents. */
  default void awaitExchange() {}

  /** Called when the pipeline has loaded the contents. */
  default void onCheckpointLoaded() {}
}
