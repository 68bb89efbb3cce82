package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;

/**
 * PowerSGD's products of a matrix with thin factors, for {@link CpuKernels}. Each reads or writes
 * the matrix once, and uses a tile for all of a factor's vectors while it is in the cache. Threads
 * divide the output elements among them and never split a sum, so the thread count does not change
 * the result.
 */
final class CpuMatrixKernels {
  /** Fewer multiplications than this are not worth waking a thread for. */
  private static final int MIN_WORK_PER_THREAD = 1 << 19;

  private final KernelLoops loops;
  private final KernelThreadPool pool;
  private final Scratch[] scratches;

  private static final class Scratch {
    final TensorTile tile = new TensorTile();
    final float[] partial = new float[KernelLoops.DOT_LANES];
  }

  private interface SliceTask {
    void run(Scratch scratch, int from, int to);
  }

  CpuMatrixKernels(KernelLoops loops, KernelThreadPool pool) {
    this.loops = loops;
    this.pool = pool;
    scratches = new Scratch[pool.threads()];
    Arrays.setAll(scratches, i -> new Scratch());
  }

  private void split(MatrixView m, int rank, int count, SliceTask work) {
    long usefulThreads = Math.min(count, m.elements().length() * rank / MIN_WORK_PER_THREAD);
    int sliceCount = (int) Math.max(1, Math.min(scratches.length, usefulThreads));
    pool.run(
        sliceCount,
        slice -> {
          int from = (int) ((long) count * slice / sliceCount);
          work.run(scratches[slice], from, (int) ((long) count * (slice + 1) / sliceCount));
          scratches[slice].tile.release();
        });
  }

  void multiply(MatrixView m, float[] right, float[] left) {
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    Arrays.fill(left, 0);
    split(
        m,
        rank,
        rows,
        (s, from, to) -> {
          for (int row = from; row < to; row++) {
            int width = m.count(row, 0, columns);
            for (int at = 0; at < width; at += TensorTile.SIZE) {
              int n = Math.min(TensorTile.SIZE, width - at);
              s.tile.load(m.elements(), m.rowStart(row) + at, n);
              for (int j = 0; j < rank; j++) {
                left[j * rows + row] +=
                    loops.dot(
                        s.tile.array(), s.tile.offset(), right, j * columns + at, n, s.partial);
              }
            }
          }
        });
  }

  void multiplyTransposed(MatrixView m, float[] left, float[] right) {
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    Arrays.fill(right, 0);
    split(
        m,
        rank,
        columns,
        (s, from, to) -> {
          for (int at = from; at < to; at += TensorTile.SIZE) {
            for (int row = 0; row < rows; row++) {
              int n = m.count(row, at, Math.min(to, at + TensorTile.SIZE));
              if (n > 0) {
                s.tile.load(m.elements(), m.rowStart(row) + at, n);
                for (int j = 0; j < rank; j++) {
                  loops.addScaled(
                      s.tile.array(),
                      s.tile.offset(),
                      left[j * rows + row],
                      right,
                      j * columns + at,
                      n);
                }
              }
            }
          }
        });
  }

  void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m) {
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    split(
        m,
        rank,
        rows,
        (s, from, to) -> {
          TensorTile tile = s.tile;
          for (int row = from; row < to; row++) {
            int width = m.count(row, 0, columns);
            for (int at = 0; at < width; at += TensorTile.SIZE) {
              int n = Math.min(TensorTile.SIZE, width - at);
              if (subtract) {
                tile.load(m.elements(), m.rowStart(row) + at, n);
              } else {
                tile.openForWrite(m.elements(), m.rowStart(row) + at, n);
                loops.scale(right, at, left[row], tile.array(), tile.offset(), n);
              }
              for (int j = subtract ? 0 : 1; j < rank; j++) {
                float factor = subtract ? -left[j * rows + row] : left[j * rows + row];
                loops.addScaled(right, j * columns + at, factor, tile.array(), tile.offset(), n);
              }
              tile.store(m.elements(), m.rowStart(row) + at, n);
            }
          }
        });
  }
}
