package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.kernel.Weights;
import java.nio.file.Path;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A compressor, with what a reducer needs in order to exchange its frames or pieces. */
public interface FrameCodec extends Compressor, PieceCodec {
  /**
   * Like {@link #compress(Tensor)}, as one of a group.
   *
   * @param step the group's count of rounds, which sets the warm-up's density
   * @param scale multiplies the gradient, statistics aside
   * @param members how many ranks share the clipping limit
   */
  Frame compress(Tensor tensor, long step, float scale, int members);

  /** The most bytes in any rank's frame of that step. */
  long maxFrameBytes(long step);

  /**
   * Overwrites {@code out} with the weighted sum of frames, and with their plain mean in the
   * statistics. All frames are checked before {@code out} changes.
   *
   * @throws CorruptTermException saying which frame is bad
   */
  void decodeAndSum(List<? extends Frame> frames, Weights weights, Tensor out);

  /**
   * What it has not sent of the compressed parts, end to end, if top-k keeps that. The caller may
   * shrink its elements before the next step.
   */
  default @Nullable Tensor unsent() {
    return null;
  }

  /** Returns what brings the present state back after a {@link #reset}. */
  Runnable keepState();

  /** The old state is held until the new one is whole, since a disk can fail at any read. */
  @Override
  default void restore(Path file) {
    Runnable undo = keepState();
    try (Checkpoint in = Checkpoint.open(file, CodecIdentity.KIND)) {
      requireFit(in);
      try {
        reset();
        absorb(in, 1);
      } catch (RuntimeException | Error e) {
        undo.run();
        throw e;
      }
    }
  }
}
