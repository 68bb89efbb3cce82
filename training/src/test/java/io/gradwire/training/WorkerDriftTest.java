package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.OptimizerTraits;
import java.nio.file.Path;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Workers descend noisy quadratics, whose minima and curvatures may differ between them. */
@Tag("slow")
class WorkerDriftTest {
  private static final int LENGTH = 24_000;
  private static final OptimizerTraits SGD = OptimizerTraits.sgd(0);

  @TempDir Path folder;

  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record Outcome(float[] beforeFinish, float[] finished) {}

  /** With different data, the even ranks' minimum is 1, and the odd ranks' is -3 and flatter. */
  private static Outcome train(
      Communicator world, String spec, boolean differentData, int steps, Path saves) {
    boolean even = world.rank() % 2 == 0;
    float minimum = !differentData ? 0 : even ? 1 : -3;
    float curvature = differentData && !even ? 0.01f : 0.03f;
    float[] x = LocalGroup.gaussian(7, LENGTH);

    try (LocalUpdates local =
        LocalUpdates.open(
            world, "model", Layout.flat(LENGTH), Tensor.wrap(x), Compression.parse(spec), SGD)) {
      if (saves != null) {
        local.resume(saves);
      }
      while (local.steps() < steps) {
        SplittableRandom noise = new SplittableRandom(100 * local.steps() + world.rank());
        for (int i = 0; i < LENGTH; i++) {
          x[i] -= curvature * (x[i] - minimum + noise.nextFloat() - 0.5f);
        }

        local.step();

        if (saves != null && local.steps() % 60 == 0) {
          local.save(saves);
        }
      }
      float[] beforeFinish = x.clone();
      local.finish();
      return new Outcome(beforeFinish, x);
    }
  }

  private static double distanceFromZero(float[] x) {
    return Math.sqrt(IntStream.range(0, LENGTH).mapToDouble(i -> x[i] * x[i]).sum() / LENGTH);
  }

  /** The sum of the two quadratics has its minimum at 0. */
  @ParameterizedTest
  @ValueSource(ints = {2, 6})
  void workersWithDifferentDataEndAtTheMinimumOfTheirSum(int size) {
    List<Outcome> outcomes = LocalGroup.run(size, world -> train(world, "local", true, 300, null));
    Outcome undetected =
        LocalGroup.run(size, world -> train(world, "local:drift=off", true, 300, null)).get(0);

    assertThat(outcomes)
        .extracting(Outcome::beforeFinish)
        .containsOnly(outcomes.get(0).beforeFinish);
    assertThat(distanceFromZero(outcomes.get(0).finished))
        .isLessThan(distanceFromZero(undetected.finished) / 2);
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 6})
  void workersWithLikeDataKeepTheirSettings(int size) {
    assertThat(LocalGroup.run(size, world -> train(world, "local", false, 300, null).finished))
        .containsOnly(
            LocalGroup.run(size, world -> train(world, "local:drift=off", false, 300, null))
                .get(0)
                .finished);
  }

  @Test
  void aHighMomentumIsNoDrift() {
    Function<String, float[]> run =
        spec ->
            LocalGroup.run(
                    2,
                    world -> {
                      float[] x = new float[LENGTH];
                      float[] velocity = new float[LENGTH];
                      SplittableRandom noise = new SplittableRandom(world.rank());
                      try (LocalUpdates local =
                          LocalUpdates.open(
                              world,
                              "model",
                              Layout.flat(LENGTH),
                              Tensor.wrap(x),
                              Compression.parse(spec),
                              OptimizerTraits.sgd(0.97))) {
                        while (local.steps() < 150) {
                          for (int i = 0; i < LENGTH; i++) {
                            velocity[i] = 0.97f * velocity[i] + noise.nextFloat() - 0.5f;
                            x[i] -= 0.001f * velocity[i];
                          }
                          local.step();
                        }
                        local.finish();
                      }
                      return x;
                    })
                .get(0);

    assertThat(run.apply("local:density=0.3"))
        .isEqualTo(run.apply("local:density=0.3,drift=off"))
        .isNotEqualTo(run.apply("local:density=0.3,window=24"));
  }

  /** The saves are before and after the detection. */
  @ParameterizedTest
  @ValueSource(ints = {60, 120})
  void aResumedRunDetectsDriftWhenAnUninterruptedOneDoes(int stop) {
    LocalGroup.run(2, world -> train(world, "local", true, stop, folder.resolve("stopped")));

    assertThat(
            LocalGroup.run(
                2, world -> train(world, "local", true, 130, folder.resolve("stopped")).finished))
        .containsOnly(
            LocalGroup.run(2, world -> train(world, "local", true, 130, folder.resolve("straight")))
                .get(0)
                .finished);
  }
}
