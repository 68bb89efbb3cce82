package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;

/** A codec as a reducer uses it: steps in pieces, and the state that they work on. */
public interface PieceCodec extends AutoCloseable {
  /**
   * Cuts this codec's steps into pieces, which work on its state. They stay valid over a reset or a
   * restore, and until this is called with another size.
   */
  Pieces pieces(int worldSize);

  /** Whether a step can send anything of earlier steps. */
  boolean carriesOver();

  /**
   * Checks that {@link Pieces#begin} would take a gradient, and changes no result.
   *
   * @throws NonFiniteException if it would not
   */
  void requireRoom(Tensor gradient, Pieces.Turn turn);

  /**
   * Adds the state. An entry's name starts with {@code codec/}, or is a word, a slash and the name
   * of a part. The tensors are live views, so write the contents before the next step.
   */
  void save(Contents out);

  /** The most bytes that {@link #save(Contents)} adds to a checkpoint. */
  long maxStateBytes();

  /**
   * Checks that saved state can be absorbed here, and changes nothing.
   *
   * @throws CheckpointException if it is of another codec, momentum or parts, or is not finite
   */
  default void requireFit(Checkpoint in) {
    // Nothing overflows at a scale of 0.
    requireFit(in, 0);
  }

  /** Throws what {@link #absorb} would, and changes nothing. */
  void requireFit(Checkpoint in, float scale);

  /** The sum of the squares of its own gradients' residuals. It takes a pass over them. */
  double residualSquares();

  /** Drops all state. */
  void reset();

  /**
   * Adds {@code scale} times the saved residual and velocity to the present ones, and keeps the
   * larger count of steps. After {@link #reset} and with a scale of 1, that continues bit for bit
   * as the saved codec would have.
   *
   * @throws CheckpointException as {@link #requireFit} does, or if the sum could overflow; nothing
   *     has changed then
   */
  void absorb(Checkpoint in, float scale);

  @Override
  void close();
}
