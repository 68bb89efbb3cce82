package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.training.GradientCollector;
import io.gradwire.Communicator;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Trainers that share a JVM. */
class GradientCollectorTest {
  private static final int[] EXAMPLES = DjlTestModels.examples(0, 0, 4);

  private static float[] gradient(Model model) {
    return model.getBlock().getParameters().valueAt(0).getArray().getGradient().toFloatArray();
  }

  @Test
  void aCollectorZeroesTheModelsOfItsOwnThreadAndNoOthers() {
    try (Communicator world = Communicator.builder().size(1).build();
        Communicator neighbour = Communicator.builder().size(1).build();
        Model generator = DjlTestModels.mlp(1);
        Model critic = DjlTestModels.mlp(2);
        Model other = DjlTestModels.mlp(3);
        ReplicaTrainer first = DjlTestModels.trainer(generator, OptimizerKind.ADAM, world, "none");
        ReplicaTrainer second = DjlTestModels.trainer(critic, OptimizerKind.ADAM, world, "none");
        ReplicaTrainer third =
            DjlTestModels.trainer(other, OptimizerKind.ADAM, neighbour, "none")) {
      DjlTestModels.backward(first, EXAMPLES, 1);
      DjlTestModels.backward(second, EXAMPLES, 1);

      try (GradientCollector collector = first.newGradientCollector()) {
        CompletableFuture.runAsync(() -> DjlTestModels.backward(third, EXAMPLES, 1)).join();
        collector.zeroGradients();
      }

      assertThat(gradient(generator)).containsOnly(0f);
      assertThat(gradient(critic)).containsOnly(0f);
      assertThat(gradient(other)).doesNotContain(0f);
    }
  }
}
