package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntFunction;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests the final model of local updates. Every worker moves every weight from 0 towards 1. */
class LocalFinalModelTest {

  private static final int LENGTH = 10_000;

  @TempDir Path folder;

  private static LocalUpdates open(Communicator world, float[] x, String spec) {
    return LocalUpdates.open(
        world, "model", Layout.flat(x.length), Tensor.wrap(x), Compression.parse(spec));
  }

  private static void train(Communicator world, LocalUpdates local, float[] x, long until) {
    while (local.steps() < until) {
      SplittableRandom noise = new SplittableRandom(1000 * local.steps() + world.rank());
      for (int i = 0; i < x.length; i++) {
        x[i] -= 0.05f * (x[i] - 1 + 0.2f * (noise.nextFloat() - 0.5f));
      }
      local.step();
    }
  }

  private static double loss(float[] x) {
    return IntStream.range(0, x.length)
        .mapToDouble(i -> (x[i] - 1) * (x[i] - 1))
        .average()
        .orElseThrow();
  }

  @ParameterizedTest
  @CsvSource({
    "1, local",
    "2, local",
    "2, 'local:every=10,density=0.0025,bits=2,keep=1,rate=1.4'",
    "3, 'local:every=7,exchange=owners,density=0.002,keep=1,rate=1.4'",
    "5, local"
  })
  void finishingLeavesAModelAtLeastAsGoodAsTheWorkersOwn(int size, String spec) {
    List<float[]> ends =
        LocalGroup.run(
            size,
            world -> {
              float[] x = new float[LENGTH];
              try (LocalUpdates local = open(world, x, spec)) {
                train(world, local, x, 100);
                double before = loss(x);
                local.finish();
                assertThat(loss(x)).isLessThanOrEqualTo(before * 1.0001).isLessThan(0.01);
              }
              return x;
            });
    assertThat(ends).containsOnly(ends.get(0));
  }

  /** Each step checks the worker's weights while the last exchange updates the shared ones. */
  @Test
  void stepsDuringAnExchangeLeaveTheSharedWeightsAlone() {
    List<Integer> hashes =
        LocalGroup.run(
            2,
            world -> {
              float[] x = new float[200_000];
              Arrays.fill(x, 1);
              try (LocalUpdates local = open(world, x, "local:every=60")) {
                for (int step = 0; step < 1800; step++) {
                  x[step] -= 1 + world.rank();
                  local.step();
                }
                local.finish();
              }
              return Arrays.hashCode(x);
            });
    assertThat(hashes).containsOnly(hashes.get(0));
  }

  /** Each worker moves its weights once, from 0 to where its data takes them. */
  private static List<float[]> finishedFrom(IntFunction<float[]> learned, double... examples) {
    return LocalGroup.run(
        examples.length,
        world -> {
          float[] x = new float[LENGTH];
          try (LocalUpdates local = open(world, x, "local:every=10")) {
            System.arraycopy(learned.apply(world.rank()), 0, x, 0, LENGTH);
            local.step(examples[world.rank()]);
            local.finish();
          }
          return x;
        });
  }

  private static double distance(float[] x, float[] y) {
    return IntStream.range(0, LENGTH).mapToDouble(i -> Math.abs(x[i] - y[i])).max().orElseThrow();
  }

  /** Either sign is right and 0 is wrong, as with a network's units that can trade places. */
  @Test
  void workersThatHaveLearnedTheSameInDifferentWaysEndWithOneOfTheirModels() {
    IntFunction<float[]> learned =
        rank -> {
          float[] x = new float[LENGTH];
          IntStream.range(0, LENGTH).forEach(i -> x[i] = i % 6 == rank ? -1 : 1);
          return x;
        };
    assertThat(finishedFrom(learned, 1, 10, 11))
        .allSatisfy(x -> assertThat(distance(x, learned.apply(1))).isLessThan(1e-6));
  }

  @Test
  void workersThatHaveLearnedDifferentThingsEndWithTheirWeightedMean() {
    IntFunction<float[]> learned =
        rank -> {
          float[] x = new float[LENGTH];
          IntStream.range(0, LENGTH).forEach(i -> x[i] = i % 2 == rank ? 1 : 0);
          return x;
        };
    float[] mean = new float[LENGTH];
    IntStream.range(0, LENGTH).forEach(i -> mean[i] = i % 2 == 0 ? 0.25f : 0.75f);
    assertThat(finishedFrom(learned, 1, 3))
        .allSatisfy(x -> assertThat(distance(x, mean)).isLessThan(0.005));
  }

  /** Such a model goes in several slices, so that a flush takes little of the heap. */
  @Test
  void allOfALargeModelIsFlushed() {
    int length = 2_500_000;
    IntUnaryOperator mean = i -> 1 + i / 1_000_000;
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[length];
          try (LocalUpdates local = open(world, x, "local:every=10")) {
            IntStream.range(0, length).forEach(i -> x[i] = 2 * world.rank() * mean.applyAsInt(i));
            local.step();
            local.finish();
          }
          IntStream wrong =
              IntStream.range(0, length).filter(i -> Math.abs(x[i] - mean.applyAsInt(i)) > 0.03);
          return assertThat(wrong.findFirst()).isEmpty();
        });
  }

  @Test
  void trainingGoesOnFromASaveWithoutMakingItsProgressTwice() {
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[LENGTH];
          float[] resumed = new float[LENGTH];
          try (LocalUpdates local = open(world, x, "local")) {
            train(world, local, x, 60);
            local.save(folder);
            double saved = loss(x);
            train(world, local, x, 63);
            assertThat(loss(x)).isLessThan(saved);
          }
          try (LocalUpdates local = open(world, resumed, "local")) {
            assertThat(local.resume(folder)).isTrue();
          }
          return assertThat(loss(resumed)).isLessThan(0.01);
        });
  }

  @Test
  void aWorkerWithFewStepsDoesNotHoldTheFinalModelBack() {
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[LENGTH];
          try (LocalUpdates local = open(world, x, "local")) {
            train(world, local, x, world.rank() == 0 ? 1 : 100);
            local.finish();
          }
          return assertThat(loss(x)).isLessThan(0.01);
        });
  }

  @Test
  void statisticsEndAsTheExactMeanAndFrozenPartsAsTheyWereLastWritten() {
    Layout layout =
        Layout.builder()
            .add("w", 1)
            .add("variance", Layout.Kind.STATISTIC, 2)
            .add("copy", Layout.Kind.FROZEN, 1)
            .build();
    List<float[]> ends =
        LocalGroup.run(
            2,
            world -> {
              float[] x = {0, 1, 1, 7};
              try (LocalUpdates local =
                  LocalUpdates.open(
                      world, "model", layout, Tensor.wrap(x), Compression.parse("local:every=5"))) {
                x[1] = 1000 + world.rank();
                x[2] = 0.001f * (1 + world.rank());
                x[3] = world.rank() == 1 ? 8 : 7;
                local.step(1 + 2 * world.rank());
                local.finish();
              }
              return x;
            });
    assertThat(ends.get(0))
        .isEqualTo(ends.get(1))
        .containsExactly(new float[] {0, 1000.5f, 0.0015f, 8}, within(1e-6f));
  }

  @ParameterizedTest
  @CsvSource({"local, NaN", "'local:every=10', NaN", "'diloco:every=4', Infinity"})
  void aWorkerWhoseWeightsAreOnceNotFiniteGoesOnAndContributesAgain(String spec, float bad) {
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[1000];
          try (LocalUpdates local = open(world, x, spec)) {
            train(world, local, x, 42);
            x[5] = world.rank() == 1 ? bad : x[5];
            local.step();
            assertThat(loss(x)).as("what its optimizer sees next").isFinite();
            train(world, local, x, 200);
            assertThat(local.lastRound().orElseThrow().contributors()).containsExactly(0, 1);
            local.finish();
          }
          return assertThat(loss(x)).isLessThan(0.01);
        });
  }

  /** Rank 0's weights a few steps after rank 1 has gone. */
  private static float[] survivor(boolean leaves) throws InterruptedException {
    CountDownLatch gone = new CountDownLatch(1);
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      return group
          .run(
              world -> {
                float[] x = new float[LENGTH];
                LocalUpdates local = open(world, x, "local");
                train(world, local, x, 60);
                // The second call shows that both ranks have finished the first, so a crash redoes
                // no round that matters.
                world.barrier();
                world.barrier();
                if (world.rank() == 1) {
                  if (leaves) {
                    assertThat(world.leave(Duration.ofMinutes(1))).isTrue();
                  } else {
                    group.kill(world);
                  }
                  gone.countDown();
                } else {
                  train(world, local, x, 62);
                  assertThat(gone.await(1, TimeUnit.MINUTES)).isTrue();
                  train(world, local, x, 65);
                }
                local.close();
                return x;
              })
          .get(0);
    }
  }

  @Test
  void aWorkerThatLeavesDoesNoMoreHarmThanOneThatCrashes() throws Exception {
    assertThat(loss(survivor(true))).isLessThanOrEqualTo(loss(survivor(false))).isLessThan(0.01);
  }

  /**
   * The members finish every few steps, so the joiner has to replay a finish or join between two.
   */
  @ParameterizedTest
  @ValueSource(ints = {1, 3})
  void aJoinerFollowsAGroupThatKeepsFinishing(int stepsBetween) throws Exception {
    AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_LINK", "20mbit,2ms"))) {
      ElasticGroup.ReplacedWork<Integer> program =
          (world, late) -> {
            float[] x = new float[LENGTH];
            try (LocalUpdates local = open(world, x, "local")) {
              while (local.steps() < lastStep.get()) {
                train(world, local, x, local.steps() + stepsBetween);
                local.finish();
                if (late) {
                  lastStep.compareAndSet(Long.MAX_VALUE, local.steps() + 3L * stepsBetween);
                } else if (world.rank() == 1) {
                  group.kill(world);
                  return 0;
                }
              }
              assertThat(local.lastRound().map(Round::contributors)).contains(List.of(0, 1, 2));
              return Arrays.hashCode(x);
            }
          };
      List<Integer> ends = group.runReplacingRankOne(program, () -> lastStep.set(0));
      assertThat(ends).containsOnly(ends.get(0));
    }
  }
}
