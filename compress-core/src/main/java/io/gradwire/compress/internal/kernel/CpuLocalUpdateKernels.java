package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The kernels for local updates, for {@link CpuKernels}: the outer optimizer's step and the rebase
 * of the weights.
 */
final class CpuLocalUpdateKernels {

  private final KernelLoops loops;
  private final KernelThreadPool pool;
  private final Tiles[] tiles;

  /** One thread's tiles, one for each tensor of {@link Kernels#rebase}. */
  static final class Tiles {
    final TensorTile own = new TensorTile();
    final TensorTile last = new TensorTile();
    final TensorTile shared = new TensorTile();
    final TensorTile residual = new TensorTile();
    final TensorTile change = new TensorTile();
  }

  private interface TileStep {
    void run(Tiles tiles, long at, int count);
  }

  CpuLocalUpdateKernels(KernelLoops loops, KernelThreadPool pool) {
    this.loops = loops;
    this.pool = pool;
    tiles = new Tiles[pool.threads()];
  }

  private void forEachTile(long length, TileStep step) {
    pool.split(
        length,
        (slice, from, to) -> {
          if (tiles[slice] == null) {
            tiles[slice] = new Tiles();
          }
          Tiles t = tiles[slice];
          for (long at = from; at < to; at += TensorTile.SIZE) {
            step.run(t, at, (int) Math.min(TensorTile.SIZE, to - at));
          }
          Stream.of(t.own, t.last, t.shared, t.residual, t.change).forEach(TensorTile::release);
        });
  }

  void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v) {
    forEachTile(
        v.length(),
        (t, at, n) -> {
          TensorTile g = t.change;
          TensorTile sum = t.shared;
          g.load(gradient, at, n);
          sum.load(v, at, n);
          if (u == null) {
            loops.addScaled(g.array(), g.offset(), update.scale(), sum.array(), sum.offset(), n);
          } else {
            t.last.load(u, at, n);
            loops.accumulate(
                g.array(),
                g.offset(),
                update,
                t.last.array(),
                t.last.offset(),
                sum.array(),
                sum.offset(),
                n);
            t.last.store(u, at, n);
          }
          sum.store(v, at, n);
        });
  }

  void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change) {
    if (residual == null) {
      // A missing residual reads as zeros, which is also what a new tile holds.
      Stream.of(tiles).filter(Objects::nonNull).forEach(t -> Arrays.fill(t.residual.array(), 0));
    }
    forEachTile(
        own.length(),
        (t, at, n) -> {
          t.own.load(own, at, n);
          t.last.load(last, at, n);
          t.shared.load(shared, at, n);
          t.change.openForWrite(change, at, n);
          if (residual != null) {
            t.residual.load(residual, at, n);
            if (decay != 1) {
              float[] e = t.residual.array();
              loops.scale(e, t.residual.offset(), decay, e, t.residual.offset(), n);
              t.residual.store(residual, at, n);
            }
          }
          loops.rebase(t, keep, 0, n);
          own.write(at, t.last.array(), t.last.offset(), n);
          if (own.dataType() != DataType.FLOAT32) {
            own.read(at, t.last.array(), t.last.offset(), n);
          }
          t.last.store(last, at, n);
          t.change.store(change, at, n);
        });
  }
}
