package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;

/** A user's program whose leader dies at the place that {@code args[0]} names. */
public final class LosingTheLeader {
  private LosingTheLeader() {}

  public static void main(String[] args) {
    try (Communicator world = Communicator.fromEnvironment();
        GradientReducer reducer =
            world.reducer("model", Layout.flat(1), Compression.parse("none"))) {
      boolean leads = world.view().isLeader();
      world.barrier();
      if (leads && args[0].equals("training")) {
        Runtime.getRuntime().halt(137);
      }
      reducer.reduce(Tensor.wrap(new float[1]), 1);
      if (args[0].equals("export")) {
        leads = world.view().isLeader();
        world.barrier();
        if (leads) {
          Runtime.getRuntime().halt(137);
        }
        world.barrier();
      }
    }
  }
}
