package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.GradwireException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;

/** A user's program: reduces until the group fails or it has done {@code args[0]} rounds. */
public final class ReducerLoopProgram {
  private ReducerLoopProgram() {}

  public static void main(String[] args) {
    try (Communicator world = Communicator.fromEnvironment();
        GradientReducer reducer =
            world.reducer("model", Layout.flat(100_000), Compression.parse("topk"))) {
      float[] gradient = new float[100_000];
      for (long round = 0; round < Long.parseLong(args[0]); round++) {
        Arrays.fill(gradient, 0);
        gradient[7] = world.rank();
        reducer.reduce(Tensor.wrap(gradient));
        if (round == 3) {
          System.err.println("running");
        }
      }
      System.out.println("mean " + gradient[7]);
    } catch (GradwireException e) {
      System.err.println(e);
      System.exit(1);
    }
  }
}
