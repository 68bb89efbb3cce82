package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;

/** A codec as a reducer uses it: it splits each step into chunks, and holds the state that is kept between steps. */
public interface PieceCodec extends AutoCloseable {
  /** Splits this codec's steps into chunks for a group of this size. The result uses this codec's state. It stays valid across a reset or a restore, until this is called with another size. */
  Pieces pieces(int worldSize);

  /** Whether a step can send values left over from earlier steps, through a residual or momentum. */
  boolean carriesOver();

  /**
   * Checks that {@link Pieces#begin} would accept a gradient, without affecting any result.
   *
   * @throws NonFiniteException if it would not
   */
  void requireRoom(Tensor gradient, Pieces.Turn turn);

  /** Adds the state to a checkpoint. An entry's name starts with {@code codec/}, or has the form {@code word/partName}. The tensors are live views, so write the checkpoint before the next step. */
  void save(Contents out);

  /** The maximum number of bytes that {@link #save(Contents)} adds to a checkpoint. */
  long maxStateBytes();

  /**
   * Checks that saved state can be added to this codec's, and changes nothing.
   *
   * @throws CheckpointException if it has another codec, momentum or parts, or is not finite
   */
  default void requireFit(Checkpoint in) {
    // Nothing overflows at a scale of 0.
    requireFit(in, 0);
  }

  /** Throws what {@link #absorb} would, and changes nothing. */
  void requireFit(Checkpoint in, float scale);

  /** The sum of squares of the rank's own residual, without the owner residual. Costs one pass over it. */
  double residualSquares();

  /** Drops all state. */
  void reset();

  /**
   * Adds {@code scale} times the saved residual and velocity to the current ones, and keeps the larger step count. After {@link #reset} and with a scale of 1, this codec continues bit for bit as the saved one would have.
   *
   * @throws CheckpointException as {@link #requireFit} does, or if the sum could overflow; nothing has changed then
   */
  void absorb(Checkpoint in, float scale);

  @Override
  void close();
}
