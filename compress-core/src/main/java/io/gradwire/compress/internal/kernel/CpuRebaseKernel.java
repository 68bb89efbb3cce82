package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.TensorTile;

/** The part of {@link CpuKernels} that rebases a worker's weights under local updates. */
interface CpuRebaseKernel extends Kernels {
  CpuTileRunner runner();

  @Override
  default void rebase(RebaseOperands operands, RebaseRule rule) {
    KernelLoops loops = runner().loops;
    CpuTileRunner.SliceTask task =
        (scratch, from, to) -> {
          if (scratch.rebaseTiles == null) {
            scratch.rebaseTiles = new RebaseTiles();
          }
          RebaseTiles tiles = scratch.rebaseTiles;
          for (long at = from; at < to; at += TensorTile.SIZE) {
            int n = (int) Math.min(TensorTile.SIZE, to - at);
            tiles.load(operands, at, n);
            loops.rebase(tiles, rule, 0, n);
            tiles.store(operands, at, n);
          }
          tiles.release();
        };
    runner().split(operands.own().length(), task);
  }
}
