package io.gradwire.experiments.simulation.collectives;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.ReducerState;
import java.util.List;

/**
 * Sums the residuals of a simulated worker's reducers by block, for the {@link InvariantChecker}.
 */
final class ResidualSums {
  private ResidualSums() {}

  static List<Double> byBlock(ReducerRegistry reducers, Kernels kernels) {
    float[] residual = new float[SimSyncModel.LENGTH];
    float[] part = new float[SimSyncModel.LENGTH];
    for (Frame frame : reducers.residuals(any -> true).values()) {
      try (CheckpointEntryReader in =
          CheckpointEntryReader.of(frame, ReducerState.KIND, "a residual")) {
        for (String name : List.of("residual/flat", "carry/flat")) {
          if (in.has(name)) {
            in.read(name, Tensor.wrap(part));
            kernels.sum(
                List.of(Tensor.wrap(residual), Tensor.wrap(part)),
                SumCoefficients.sum(2, 1),
                Tensor.wrap(residual));
          }
        }
      }
    }
    return InvariantChecker.sumByBlock(residual, 1);
  }
}
