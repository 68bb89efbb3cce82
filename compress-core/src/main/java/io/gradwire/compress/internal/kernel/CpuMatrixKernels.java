package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;

/**
 * PowerSGD's products of a matrix with thin factors, for {@link CpuKernels}. Each reads or writes
 * the matrix once, and uses a tile for all of a factor's vectors while it is in the cache. Threads
 * divide the output elements among them and never split a sum, so the thread count does not change
 * the result.
 */
interface CpuMatrixKernels extends Kernels {
  /** Fewer multiplications than this are not worth waking a thread for. */
  int MIN_WORK_PER_THREAD = 1 << 19;

  CpuTileRunner runner();

  private void split(MatrixView m, int rank, int count, CpuTileRunner.SliceTask work) {
    long usefulThreads = Math.min(count, m.elements().length() * rank / MIN_WORK_PER_THREAD);
    runner().split(count, 1, usefulThreads, work);
  }

  @Override
  default void multiply(MatrixView m, float[] right, float[] left) {
    KernelLoops loops = runner().loops;
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    Arrays.fill(left, 0);
    split(
        m,
        rank,
        rows,
        (s, from, to) -> {
          for (int row = (int) from; row < (int) to; row++) {
            int width = m.count(row, 0, columns);
            for (int at = 0; at < width; at += TensorTile.SIZE) {
              int n = Math.min(TensorTile.SIZE, width - at);
              s.input.load(m.elements(), m.rowStart(row) + at, n);
              for (int j = 0; j < rank; j++) {
                left[j * rows + row] +=
                    loops.dot(
                        s.input.array(),
                        s.input.offset(),
                        right,
                        j * columns + at,
                        n,
                        s.partialDots);
              }
            }
          }
        });
  }

  @Override
  default void multiplyTransposed(MatrixView m, float[] left, float[] right) {
    KernelLoops loops = runner().loops;
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    Arrays.fill(right, 0);
    split(
        m,
        rank,
        columns,
        (s, from, to) -> {
          for (int at = (int) from; at < (int) to; at += TensorTile.SIZE) {
            for (int row = 0; row < rows; row++) {
              int n = m.count(row, at, Math.min((int) to, at + TensorTile.SIZE));
              if (n > 0) {
                s.input.load(m.elements(), m.rowStart(row) + at, n);
                for (int j = 0; j < rank; j++) {
                  loops.addScaled(
                      s.input.array(),
                      s.input.offset(),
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

  @Override
  default void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m) {
    KernelLoops loops = runner().loops;
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    split(
        m,
        rank,
        rows,
        (s, from, to) -> {
          TensorTile tile = s.input;
          for (int row = (int) from; row < (int) to; row++) {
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
