package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;

/** Something that a codec keeps between steps and saves in checkpoints, such as its residuals. */
public interface CodecState {
  /**
   * Adds the state to a checkpoint. An entry's name starts with {@code codec/}, or has the form
   * {@code word/partName}. The tensors are live views, so write the checkpoint before the next
   * step.
   */
  void save(CheckpointWriter out);

  /** The maximum number of bytes that {@link #save} adds to a checkpoint. */
  long maxStateBytes();

  /**
   * Validates saved state, and returns an action that adds it to this state. Nothing changes until
   * that action runs.
   *
   * @param scale multiplies the saved residuals and velocities
   * @throws CheckpointException if the saved state does not match, is not finite or could overflow
   */
  Runnable prepareAbsorb(CheckpointEntryReader in, float scale);

  /** Drops the state, and returns an action that puts it back. */
  Runnable reset();
}
