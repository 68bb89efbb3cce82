package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.training.GradientCollector;
import io.gradwire.Communicator;
import io.gradwire.djl.Models.Rule;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Trainers that share a JVM. */
class GradientCollectorTest {
  private static final int[] EXAMPLES = Models.examples(0, 0, 4);

  private static float[] gradient(Model model) {
    return model.getBlock().getParameters().valueAt(0).getArray().getGradient().toFloatArray();
  }

  @Test
  void aCollectorZeroesTheModelsOfItsOwnThreadAndNoOthers() {
    try (Communicator world = Communicator.builder().size(1).build();
        Communicator neighbour = Communicator.builder().size(1).build();
        Model generator = Models.mlp(1);
        Model critic = Models.mlp(2);
        Model other = Models.mlp(3);
        ReplicaTrainer first = Models.trainer(generator, Rule.ADAM, world, "none");
        ReplicaTrainer second = Models.trainer(critic, Rule.ADAM, world, "none");
        ReplicaTrainer third = Models.trainer(other, Rule.ADAM, neighbour, "none")) {
      Models.backward(first, EXAMPLES, 1);
      Models.backward(second, EXAMPLES, 1);

      try (GradientCollector collector = first.newGradientCollector()) {
        CompletableFuture.runAsync(() -> Models.backward(third, EXAMPLES, 1)).join();
        collector.zeroGradients();
      }

      assertThat(gradient(generator)).containsOnly(0f);
      assertThat(gradient(critic)).containsOnly(0f);
      assertThat(gradient(other)).doesNotContain(0f);
    }
  }
}
