package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;

/**
 * A codec as a reducer uses it: it splits each step into chunks, and holds the state that is kept
 * between steps.
 */
public interface StatefulCodec extends AutoCloseable {
  /**
   * Splits this codec's steps into chunks for a group of this size. The result uses this codec's
   * state. It stays valid across a reset or a restore, until this is called with another size.
   */
  ChunkedStep splitIntoChunks(int worldSize);

  /**
   * Whether a step can send values left over from earlier steps, through a residual or momentum.
   */
  boolean keepsResidual();

  /**
   * Checks that {@link ChunkedStep#begin} would accept a gradient, without affecting any result.
   *
   * @throws NonFiniteException if it would not
   */
  void checkGradient(Tensor gradient, ChunkedStep.StepParams params);

  /**
   * Adds the state to a checkpoint. An entry's name starts with {@code codec/}, or has the form
   * {@code word/partName}. The tensors are live views, so write the checkpoint before the next
   * step.
   */
  void save(CheckpointWriter out);

  /** The maximum number of bytes that {@link #save(CheckpointWriter)} adds to a checkpoint. */
  long maxStateBytes();

  /**
   * Checks that saved state can be added to this codec's, and changes nothing.
   *
   * @throws CheckpointException if it has another codec, momentum or parts, or is not finite
   */
  default void requireCompatible(CheckpointEntryReader in) {
    // Nothing overflows at a scale of 0.
    requireCompatible(in, 0);
  }

  /** Throws what {@link #absorb} would, and changes nothing. */
  void requireCompatible(CheckpointEntryReader in, float scale);

  /**
   * The sum of squares of the rank's own residual, without the owner residual. Costs one pass over
   * it.
   */
  double residualSumOfSquares();

  /** Drops all state. */
  void reset();

  /**
   * Adds {@code scale} times the saved residual and velocity to the current ones, and keeps the
   * larger step count. After {@link #reset} and with a scale of 1, this codec continues bit for bit
   * as the saved one would have.
   *
   * @throws CheckpointException as {@link #requireCompatible} does, or if the sum could overflow;
   *     nothing has changed then
   */
  void absorb(CheckpointEntryReader in, float scale);

  @Override
  void close();
}
