package io.gradwire.training.internal.checkpoint;

import java.util.Collection;

/**
 * Where one worker keeps checkpoints: a folder, or the simulation's model of one. Two stores are
 * equal if they are the same place.
 */
public interface CheckpointStore {
  Collection<CheckpointFileName> list();

  /**
   * Marks a checkpoint as finished. A failure is only logged, since the checkpoint's files exist.
   */
  void seal(CheckpointId id);

  /**
   * Deletes all of a checkpoint's files in this store, whoever wrote them. A failure is only
   * logged.
   */
  void delete(CheckpointId id);
}
