package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Weights that are opened again continue their run, although their steps count from 0. */
class OpenAgainTest {
  private static final int LENGTH = 64;
  private static final Layout LAYOUT = Layout.builder().add("W", LENGTH).build();

  @TempDir Path folder;

  private static LocalUpdates local(Communicator world, float[] weights) {
    return LocalUpdates.open(world, "m", LAYOUT, Tensor.wrap(weights), Compression.parse("local"));
  }

  private void train(Communicator world, float[] weights, int steps) {
    try (LocalUpdates updates = local(world, weights)) {
      for (int i = 0; i < steps; i++) {
        weights[0]++;
        updates.step();
      }
      updates.save(folder);
    }
  }

  private float[] resume(Communicator world) {
    float[] weights = new float[LENGTH];
    try (LocalUpdates updates = local(world, weights)) {
      assertThat(updates.resume(folder)).isTrue();
    }
    return weights;
  }

  @Test
  void localUpdatesContinueTheRunWithTheSameArrayOrTheSameWeights() {
    LocalGroup.run(
        2,
        world -> {
          float[] weights = new float[LENGTH];
          train(world, weights, 5);
          weights[1] = 7;
          train(world, weights, 3);
          float[] copy = weights.clone();
          train(world, copy, 2);
          return assertThat(resume(world)).isEqualTo(copy);
        });
    assertThat(SavedCheckpointFiles.steps(folder)).containsExactly(2, 3);
  }

  @Test
  void otherWeightsUnderTheSameNameAreAnotherRun() {
    LocalGroup.run(
        1,
        world -> {
          train(world, new float[LENGTH], 3);
          train(world, new float[LENGTH], 3);
          return assertThatThrownBy(() -> resume(world)).hasMessageContaining("different runs");
        });
  }

  private static ShardedParameters sharded(Communicator world, float[] weights) {
    return ShardedParameters.open(
        world, "m", LAYOUT, Tensor.wrap(weights), ShardingOptions.defaults());
  }

  @Test
  void shardsContinueTheRunOnlyWithTheSameWeights() {
    LocalGroup.run(
        2,
        world -> {
          for (int phase = 0; phase < 2; phase++) {
            try (ShardedParameters model = sharded(world, LocalGroup.gaussian(1, LENGTH))) {
              model.save(folder);
              assertThat(model.resume(folder)).isTrue();
            }
          }
          try (ShardedParameters other = sharded(world, LocalGroup.gaussian(2, LENGTH))) {
            other.save(folder);
            return assertThatThrownBy(() -> other.resume(folder))
                .hasMessageContaining("different runs");
          }
        });
  }
}
