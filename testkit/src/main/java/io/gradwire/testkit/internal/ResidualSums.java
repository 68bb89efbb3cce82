package io.gradwire.testkit.internal;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.Reductions;
import java.util.List;

/** Sums the residuals of a simulated worker's reducers by block, for the {@link Judge}. */
final class ResidualSums {
  private ResidualSums() {}

  static List<Double> byBlock(Reductions reductions, Kernels kernels) {
    float[] residual = new float[ToyModel.LENGTH];
    float[] part = new float[ToyModel.LENGTH];
    for (Frame frame : reductions.residuals(any -> true).values()) {
      try (Checkpoint in = Checkpoint.of(frame, ReducerState.KIND, "a residual")) {
        for (String name : List.of("residual/flat", "carry/flat")) {
          if (in.has(name)) {
            in.read(name, Tensor.wrap(part));
            kernels.sum(
                List.of(Tensor.wrap(residual), Tensor.wrap(part)),
                Weights.sum(2, 1),
                Tensor.wrap(residual));
          }
        }
      }
    }
    return Judge.byBlock(residual, 1);
  }
}
