package io.gradwire.training.internal.checkpoint;

import java.util.Collection;

/** Where one worker keeps checkpoints. Two stores are equal if they are the same place. */
public interface CheckpointStore {
  Collection<CheckpointFile> list();

  /** A failure is only logged, since the checkpoint's files are there. */
  void seal(CheckpointId id);

  /** Deletes all of a checkpoint that is here, whoever wrote it. A failure is only logged. */
  void delete(CheckpointId id);
}
