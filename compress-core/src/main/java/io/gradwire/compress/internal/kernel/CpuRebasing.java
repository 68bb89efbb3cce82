package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.Arrays;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The kernels for local updates, for {@link CpuKernels}: the outer optimizer's step and the rebase of the weights. */
final class CpuRebasing {

  private final Loops loops;
  private final Crew crew;
  private final Tiles[] tiles;

  /** One thread's tiles, one for each tensor of {@link Kernels#rebase}. */
  static final class Tiles {
    final Tile own = new Tile();
    final Tile last = new Tile();
    final Tile shared = new Tile();
    final Tile residual = new Tile();
    final Tile change = new Tile();
  }

  private interface TileStep {
    void run(Tiles tiles, long at, int count);
  }

  CpuRebasing(Loops loops, Crew crew, int threads) {
    this.loops = loops;
    this.crew = crew;
    tiles = new Tiles[threads];
  }

  private void eachTile(long length, TileStep step) {
    crew.split(
        length,
        (share, from, to) -> {
          if (tiles[share] == null) {
            tiles[share] = new Tiles();
          }
          Tiles t = tiles[share];
          // A missing residual reads as zeros.
          Arrays.fill(t.residual.array(), 0);
          for (long at = from; at < to; at += Tile.SIZE) {
            step.run(t, at, (int) Math.min(Tile.SIZE, to - at));
          }
          Stream.of(t.own, t.last, t.shared, t.residual, t.change).forEach(Tile::release);
        });
  }

  void accumulate(Tensor gradient, Recurrence recurrence, @Nullable Tensor u, Tensor v) {
    eachTile(
        v.length(),
        (t, at, n) -> {
          Tile g = t.change;
          Tile sum = t.shared;
          g.load(gradient, at, n);
          sum.load(v, at, n);
          if (u == null) {
            loops.addScaled(
                g.array(), g.offset(), recurrence.scale(), sum.array(), sum.offset(), n);
          } else {
            t.last.load(u, at, n);
            loops.accumulate(
                g.array(),
                g.offset(),
                recurrence,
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
    eachTile(
        own.length(),
        (t, at, n) -> {
          t.own.load(own, at, n);
          t.last.load(last, at, n);
          t.shared.load(shared, at, n);
          t.change.open(change, at, n);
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
