package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import io.gradwire.LocalGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import java.util.function.BiConsumer;
import org.junit.jupiter.api.Test;

/** DJL lets go of the number in {@code x.mul(0.5f)}, although the backward pass reads it. */
class ScalarFactorTest {
  private static void withTrainer(BiConsumer<Trainer, NDManager> test) {
    LocalGroup.run(
        1,
        world -> {
          try (Model model = DjlTestModels.mlp(1);
              Trainer trainer = DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none")) {
            test.accept(trainer, trainer.getManager());
          }
          return true;
        });
  }

  @Test
  void aGarbageCollectionBeforeTheBackwardPassSpoilsNoGradient() {
    withTrainer(
        (trainer, manager) -> {
          NDArray x = manager.create(new float[] {1, 2});
          x.setRequiresGradient(true);
          try (GradientCollector collector = trainer.newGradientCollector()) {
            NDArray half = x.mul(0.5f);
            try (NDScope scope = new NDScope()) {
              collector.backward(DjlTestModels.collectingGarbage(half.div(4f)).sum());
            }
          }
          assertThat(x.getGradient().toFloatArray()).containsExactly(0.125f, 0.125f);
        });
  }

  @Test
  void scopesInsideAndAroundACollectorCloseTheirOwnArrays() {
    withTrainer(
        (trainer, manager) -> {
          NDArray inOuter;
          NDArray inInner;
          NDArray spared;
          try (NDScope outer = new NDScope()) {
            try (GradientCollector collector = trainer.newGradientCollector()) {
              inOuter = manager.create(1f);
              spared = manager.create(2f);
              NDScope.unregister(spared);
              try (NDScope inner = new NDScope()) {
                inInner = manager.create(3f);
              }
              assertThat(inInner.isReleased()).isTrue();
            }
            assertThat(inOuter.isReleased()).isFalse();
          }
          assertThat(inOuter.isReleased()).isTrue();
          assertThat(spared.isReleased()).isFalse();
        });
  }
}
