package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The part of {@link CpuKernels} that rebases a worker's weights under local updates. */
interface CpuRebaseKernel extends Kernels {
  CpuTileRunner runner();

  @Override
  default void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change) {
    KernelLoops loops = runner().loops;
    CpuTileRunner.SliceTask task =
        (scratch, from, to) -> {
          if (scratch.rebaseTiles == null) {
            scratch.rebaseTiles = new CpuTileRunner.RebaseTiles();
          }
          CpuTileRunner.RebaseTiles t = scratch.rebaseTiles;
          if (residual == null) {
            t.residual.release();
            Arrays.fill(t.residual.array(), 0);
          }
          for (long at = from; at < to; at += TensorTile.SIZE) {
            int n = (int) Math.min(TensorTile.SIZE, to - at);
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
          }
          Stream.of(t.own, t.last, t.shared, t.residual, t.change).forEach(TensorTile::release);
        };
    runner().split(own.length(), task);
  }
}
