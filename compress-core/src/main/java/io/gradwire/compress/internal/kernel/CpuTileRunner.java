package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Runs a CPU kernel: splits its tensor into one slice per thread, and each slice into tiles for the
 * inner {@link KernelLoops}. It holds the buffers of each thread.
 */
final class CpuTileRunner {
  final KernelLoops loops;
  final KernelThreadPool pool;
  final Scratch[] scratches;

  /** One thread's buffers. Those that only some codecs need are allocated on first use. */
  static final class Scratch {
    final TensorTile input = new TensorTile();
    final TensorTile velocity = new TensorTile();
    final TensorTile output = new TensorTile();
    final float[] sum = new float[TensorTile.SIZE];
    final float[] partialDots = new float[KernelLoops.DOT_LANES];
    final TopKSelector top = new TopKSelector();
    int maxKey;
    @Nullable RebaseTiles rebaseTiles;
    @Nullable BlockQuantizer blockQuantizer;
    @Nullable ActivationQuantizer deltaQuantizer;

    private void release() {
      input.release();
      velocity.release();
      output.release();
    }
  }

  interface SliceTask {
    void run(Scratch scratch, long from, long to);
  }

  interface TileStep {
    void run(Scratch scratch, long at, int count);
  }

  CpuTileRunner(KernelLoops loops, KernelThreadPool pool) {
    this.loops = loops;
    this.pool = pool;
    scratches = new Scratch[pool.threads()];
    Arrays.setAll(scratches, i -> new Scratch());
  }

  /** Runs work on slices of whole blocks of elements, and returns the number of slices. */
  int split(long length, SliceTask work) {
    return split(length, Kernels.SQUARE_BLOCK, length / Kernels.SQUARE_BLOCK, work);
  }

  /**
   * Runs work on slices that start at multiples of {@code unit}, and returns the number of slices.
   *
   * @param usefulThreads how many threads there is enough work for
   */
  int split(long length, int unit, long usefulThreads, SliceTask work) {
    int count = (int) Math.min(scratches.length, usefulThreads);
    if (count <= 1) {
      runSlice(0, 0, length, work);
      return 1;
    }
    long units = length / unit;
    pool.run(
        count,
        slice -> {
          long to = slice == count - 1 ? length : units * (slice + 1) / count * unit;
          runSlice(slice, units * slice / count * unit, to, work);
        });
    return count;
  }

  private void runSlice(int slice, long from, long to, SliceTask work) {
    work.run(scratches[slice], from, to);
    scratches[slice].release();
  }

  static void forTilesIn(Scratch scratch, long from, long to, TileStep step) {
    for (long at = from; at < to; at += TensorTile.SIZE) {
      step.run(scratch, at, (int) Math.min(TensorTile.SIZE, to - at));
    }
  }

  void forEachTile(long length, TileStep step) {
    split(length, (scratch, from, to) -> forTilesIn(scratch, from, to, step));
  }
}
