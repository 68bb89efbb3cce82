package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** One thread's tiles for {@link Kernels#rebase}. The tile of a missing operand holds zeros. */
final class RebaseTiles {
  final TensorTile own = new TensorTile();
  final TensorTile baseline = new TensorTile();
  final TensorTile shared = new TensorTile();
  final TensorTile residual = new TensorTile();
  final TensorTile previous = new TensorTile();
  final TensorTile change = new TensorTile();

  /** 1 if the change is added to the residual, and otherwise 0. */
  float changeInResidual;

  void load(RebaseOperands operands, long at, int n) {
    own.load(operands.own(), at, n);
    baseline.load(operands.baseline(), at, n);
    shared.load(operands.shared(), at, n);
    loadOrClear(residual, operands.residual(), at, n);
    loadOrClear(previous, operands.previous(), at, n);
    Tensor target = operands.change();
    changeInResidual = target == null ? 1 : 0;
    if (target != null) {
      change.openForWrite(target, at, n);
    }
  }

  private static void loadOrClear(TensorTile tile, @Nullable Tensor tensor, long at, int n) {
    if (tensor == null) {
      Arrays.fill(tile.array(), 0, n, 0);
    } else {
      tile.load(tensor, at, n);
    }
  }

  void store(RebaseOperands operands, long at, int n) {
    operands.own().write(at, baseline.array(), baseline.offset(), n);
    if (operands.own().dataType() != DataType.FLOAT32) {
      operands.own().read(at, baseline.array(), baseline.offset(), n);
    }
    baseline.store(operands.baseline(), at, n);
    storeIfPresent(residual, operands.residual(), at, n);
    storeIfPresent(previous, operands.previous(), at, n);
    storeIfPresent(change, operands.change(), at, n);
  }

  private static void storeIfPresent(TensorTile tile, @Nullable Tensor tensor, long at, int n) {
    if (tensor != null) {
      tile.store(tensor, at, n);
    }
  }

  /** Points every tile at its own array again. */
  void release() {
    Stream.of(own, baseline, shared, residual, previous, change).forEach(TensorTile::release);
  }
}
