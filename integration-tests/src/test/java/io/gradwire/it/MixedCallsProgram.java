package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A user program that sums ones in the world and in a sub-group, averages them with reducers, and
 * prints each result.
 */
public final class MixedCallsProgram {
  private static final int LENGTH = 300_000;

  private MixedCallsProgram() {}

  public static void main(String[] args) {
    try (Communicator world = Communicator.fromEnvironment();
        Communicator group =
            world.group("all", IntStream.range(0, world.size()).boxed().toList())) {
      for (Communicator each : List.of(world, group)) {
        float[] values = ones();
        each.allReduce(Tensor.wrap(values), ReduceOp.SUM);
        System.out.println("sum " + Math.round(values[LENGTH - 1]));
      }
      Layout layout = Layout.builder().add("weights", LENGTH / 100, 100).build();
      for (String spec : List.of("none", "int8")) {
        try (GradientReducer reducer = world.reducer(spec, layout, Compression.parse(spec))) {
          float[] values = ones();
          reducer.reduce(Tensor.wrap(values));
          System.out.println("mean " + Math.round(values[LENGTH - 1]));
        }
      }
    }
  }

  private static float[] ones() {
    float[] values = new float[LENGTH];
    Arrays.fill(values, 1);
    return values;
  }
}
