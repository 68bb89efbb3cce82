package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.Tile;
import java.util.Arrays;

/** PowerSGD's products of a matrix with thin factors, for {@link CpuKernels}. Each reads or writes the matrix once, and uses a tile for all of a factor's vectors while it is in the cache. Threads divide the output elements among them and never split a sum, so the thread count does not change the result. */
final class CpuProducts {
  /** Fewer multiplications than this are not worth waking a thread for. */
  private static final int LEAST_SHARE = 1 << 19;

  private final Loops loops;
  private final Crew crew;
  private final Scratch[] scratches;

  private static final class Scratch {
    final Tile tile = new Tile();
    final float[] partial = new float[Loops.DOT_LANES];
  }

  private interface Share {
    void run(Scratch scratch, int from, int to);
  }

  CpuProducts(Loops loops, Crew crew, int threads) {
    this.loops = loops;
    this.crew = crew;
    scratches = new Scratch[threads];
    Arrays.setAll(scratches, i -> new Scratch());
  }

  private void split(Matrix m, int rank, int count, Share work) {
    long worthwhile = Math.min(count, m.elements().length() * rank / LEAST_SHARE);
    int shares = (int) Math.max(1, Math.min(scratches.length, worthwhile));
    crew.run(
        shares,
        share -> {
          int from = (int) ((long) count * share / shares);
          work.run(scratches[share], from, (int) ((long) count * (share + 1) / shares));
          scratches[share].tile.release();
        });
  }

  void multiply(Matrix m, float[] right, float[] left) {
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
            for (int at = 0; at < width; at += Tile.SIZE) {
              int n = Math.min(Tile.SIZE, width - at);
              s.tile.load(m.elements(), m.start(row) + at, n);
              for (int j = 0; j < rank; j++) {
                left[j * rows + row] +=
                    loops.dot(
                        s.tile.array(), s.tile.offset(), right, j * columns + at, n, s.partial);
              }
            }
          }
        });
  }

  void multiplyTransposed(Matrix m, float[] left, float[] right) {
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    Arrays.fill(right, 0);
    split(
        m,
        rank,
        columns,
        (s, from, to) -> {
          for (int at = from; at < to; at += Tile.SIZE) {
            for (int row = 0; row < rows; row++) {
              int n = m.count(row, at, Math.min(to, at + Tile.SIZE));
              if (n > 0) {
                s.tile.load(m.elements(), m.start(row) + at, n);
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

  void outerProduct(float[] left, float[] right, boolean subtract, Matrix m) {
    int rows = m.rows();
    int columns = m.columns();
    int rank = right.length / columns;
    split(
        m,
        rank,
        rows,
        (s, from, to) -> {
          Tile tile = s.tile;
          for (int row = from; row < to; row++) {
            int width = m.count(row, 0, columns);
            for (int at = 0; at < width; at += Tile.SIZE) {
              int n = Math.min(Tile.SIZE, width - at);
              if (subtract) {
                tile.load(m.elements(), m.start(row) + at, n);
              } else {
                tile.open(m.elements(), m.start(row) + at, n);
                loops.scale(right, at, left[row], tile.array(), tile.offset(), n);
              }
              for (int j = subtract ? 0 : 1; j < rank; j++) {
                float factor = subtract ? -left[j * rows + row] : left[j * rows + row];
                loops.addScaled(right, j * columns + at, factor, tile.array(), tile.offset(), n);
              }
              tile.store(m.elements(), m.start(row) + at, n);
            }
          }
        });
  }
}
