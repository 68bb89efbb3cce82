package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.file.Path;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A compressor with the extra operations that a reducer needs to exchange its frames or chunks. */
public interface FrameCodec extends Compressor, StatefulCodec {
  /**
   * Like {@link #compress(Tensor)}, for a member of a group.
   *
   * @param step the group's round count, which sets the density during warm-up
   * @param scale multiplies the gradient, but not the statistics
   * @param members how many ranks share the clipping limit
   */
  Frame compress(Tensor tensor, long step, float scale, int members);

  /** The maximum size of any rank's frame in that step. */
  long maxFrameBytes(long step);

  /**
   * Overwrites {@code out} with the weighted sum of the frames; statistics get the unweighted mean.
   * All frames are validated before {@code out} changes.
   *
   * @throws CorruptAddendException saying which frame is corrupt
   */
  void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out);

  /**
   * The residual of the compressed parts, end to end, or null unless this is a top-k codec that has
   * one. The caller may reduce the magnitudes of its elements before the next step.
   */
  default @Nullable Tensor sparseResidual() {
    return null;
  }

  /** Returns an action that restores the current state after a {@link #reset}. */
  Runnable captureState();

  /** Keeps the old state until the new one is fully loaded, because any disk read can fail. */
  @Override
  default void restore(Path file) {
    Runnable undo = captureState();
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, CodecIdentity.KIND)) {
      requireCompatible(in);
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
