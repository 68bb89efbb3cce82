package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;

/** A compressor, with what a reducer needs in order to exchange its frames. */
public interface FrameCodec extends Compressor {
  /**
   * Like {@link #compress(Tensor)}, as one of a group.
   *
   * @param step the group's count of rounds, which sets the warm-up's density
   * @param scale multiplies the gradient, statistics aside
   * @param members how many ranks share the clipping limit
   */
  Frame compress(Tensor tensor, long step, float scale, int members);

  /**
   * Cuts this codec's steps into pieces, which work on its state. They stay valid over a reset or a
   * restore, and until this is called with another size.
   */
  default Pieces pieces(int worldSize) {
    throw new UnsupportedOperationException("this codec has no pieces");
  }

  /** The most bytes in any rank's frame of that step. */
  long maxFrameBytes(long step);

  /** Whether a frame can hold anything of earlier steps. */
  boolean carriesOver();

  /**
   * Overwrites {@code out} with the weighted sum of frames, and with their plain mean in the
   * statistics. All frames are checked before {@code out} changes.
   *
   * @throws CorruptTermException saying which frame is bad
   */
  void decodeAndSum(List<? extends Frame> frames, Weights weights, Tensor out);

  /**
   * Adds the state, under the prefixes {@code codec/}, {@code part/}, {@code residual/}, {@code
   * velocity/} and {@code carry/}. The tensors are live views, so write the contents before the
   * next step.
   */
  void save(Contents out);

  /** The most bytes that {@link #save(Contents)} adds to a checkpoint. */
  long maxStateBytes();

  /**
   * Checks that saved state can be absorbed here, and changes nothing.
   *
   * @throws CheckpointException if it is of another codec, momentum or parts, or is not finite
   */
  void requireFit(Checkpoint in);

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
}
