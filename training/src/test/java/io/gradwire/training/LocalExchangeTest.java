package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.OptimizerTraits;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests what the exchanges of local updates deliver and cost, by part and by group size. */
class LocalExchangeTest {
  private static final int LENGTH = 20_000;
  private static final Layout FLAT = Layout.flat(LENGTH);

  @TempDir Path folder;

  private static LocalUpdates open(Communicator world, Layout layout, float[] x, String spec) {
    return LocalUpdates.open(
        world,
        "model",
        layout,
        Tensor.wrap(x),
        Compression.parse(spec),
        OptimizerTraits.adaptive(0.9));
  }

  /** Every worker makes one step, and then exchanges without moving. Returns the final weights. */
  private static float[] afterOneStep(
      int size, Layout layout, String spec, int exchanges, IntFunction<float[]> step) {
    List<float[]> ends =
        LocalGroup.run(
            size,
            world -> {
              float[] x = new float[(int) layout.length()];
              try (LocalUpdates local = open(world, layout, x, spec)) {
                System.arraycopy(step.apply(world.rank()), 0, x, 0, x.length);
                IntStream.range(0, exchanges).forEach(exchange -> local.step());
                local.finish();
              }
              return x;
            });
    assertThat(ends).containsOnly(ends.get(0));
    return ends.get(0);
  }

  /**
   * At keep=0 there is no flush, so only the exchanges can have brought the step to all workers.
   */
  @ParameterizedTest
  @ValueSource(
      strings = {
        "exchange=gather,bits=32",
        "exchange=owners,bits=32",
        "exchange=owners,bits=4,merged=0.3",
        "bits=32,select=tiles",
        "bits=32,select=fragments,exchange=owners",
        "bits=32; first=topk:density=0.2; last=int8",
        "bits=32; fixed=none; *=topk:density=0.2"
      })
  void everyKindOfPartEndsAtTheMeanWhereverItLies(String options) {
    Layout layout =
        Layout.builder()
            .add("fixed", Layout.Kind.FROZEN, 7)
            .add("first", 5000)
            .add("mean", Layout.Kind.STATISTIC, 9)
            .add("middle", 3000)
            .add("bias", Layout.Kind.DENSE, 11)
            .add("last", 2000)
            .build();
    IntFunction<float[]> step =
        rank -> {
          float[] x = LocalGroup.gaussian(rank, (int) layout.length());
          Arrays.fill(x, 0, 7, 0);
          return x;
        };
    float[] mean = new float[(int) layout.length()];
    for (int rank = 0; rank < 3; rank++) {
      float[] x = step.apply(rank);
      IntStream.range(0, x.length).forEach(i -> mean[i] += x[i] / 3);
    }

    String spec = "local:density=0.2,keep=0,decay=1,lead=0,rate=1,bound=off," + options;
    assertThat(afterOneStep(3, layout, spec, 40, step)).containsExactly(mean, within(1e-3f));
  }

  @Test
  void aPartUnderARuleKeepsItsUnsentProgressInTheWorkersWeights() {
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[LENGTH];
          try (LocalUpdates local =
              open(
                  world, FLAT, x, "local:keep=0.5,decay=0.5,lead=0,rate=1; *=topk:density=0.001")) {
            Arrays.fill(x, 8);
            local.step();
            local.step();
            assertThat(x[0]).as("sent").isEqualTo(8);
            assertThat(x[LENGTH - 1]).as("decayed once, and kept by half").isEqualTo(2);
            local.finish();
          }
          return x;
        });
  }

  /** Rank 0 moves a million times as far as the others. */
  @ParameterizedTest
  @CsvSource({"3, gather", "5, owners"})
  void aFrameFarLongerThanTheMedianIsCut(int size, String exchange) {
    IntFunction<float[]> step =
        rank -> {
          float[] x = LocalGroup.gaussian(rank, LENGTH);
          IntStream.range(0, LENGTH).forEach(i -> x[i] *= rank == 0 ? 1e6f : 1);
          return x;
        };
    String spec = "local:density=0.1,keep=0,rate=1,exchange=" + exchange;

    assertThat(norm(afterOneStep(size, FLAT, spec, 1, step))).isBetween(10.0, 100.0);
    assertThat(norm(afterOneStep(size, FLAT, spec + ",bound=off", 1, step))).isGreaterThan(1e6);
  }

  private static double norm(float[] x) {
    return Math.sqrt(IntStream.range(0, x.length).mapToDouble(i -> (double) x[i] * x[i]).sum());
  }

  @Test
  void aGatheredFrameThatIsCutGoesBackToItsSender() {
    IntFunction<float[]> step =
        rank -> {
          float[] x = LocalGroup.gaussian(rank, LENGTH);
          IntStream.range(0, LENGTH).forEach(i -> x[i] *= 1e-3f);
          x[0] = rank == 0 ? 3 : 0;
          return x;
        };
    String spec = "local:density=0.02,bits=32,keep=0,decay=1,lead=0,rate=1";

    assertThat(afterOneStep(3, FLAT, spec, 1, step)[0]).isLessThan(0.1f);
    assertThat(afterOneStep(3, FLAT, spec, 80, step)[0]).isCloseTo(1, within(1e-4f));
  }

  @Test
  void progressThatAllWorkersMakeInOneOwnersSliceArrivesWhole() {
    IntFunction<float[]> step =
        rank -> {
          float[] x = LocalGroup.gaussian(rank, LENGTH);
          x[0] = 1e4f;
          return x;
        };

    assertThat(afterOneStep(5, FLAT, "local:bits=32,keep=0,rate=1", 1, step)[0])
        .isCloseTo(1e4f, within(0.1f));
  }

  @Test
  void aShortLastTileGetsItsTurns() {
    float[] step = new float[4106];
    step[4100] = 1;

    assertThat(
            afterOneStep(2, Layout.flat(4106), "sparseloco:every=1,decay=1", 20, rank -> step)[
                4100])
        .isEqualTo(1);
  }

  @ParameterizedTest
  @ValueSource(ints = {7, 10, 13})
  void aFlushKeepsTheRoundThatWasRunningAndTheStepsAfterIt(int stepsBetween) {
    LocalGroup.run(
        2,
        world -> {
          float[] x = new float[LENGTH];
          try (LocalUpdates local =
              open(world, FLAT, x, "local:every=10,keep=0.5,decay=1,lead=0,rate=1")) {
            for (int step = 1; step <= 5 * stepsBetween; step++) {
              x[0]++;
              local.step();
              if (step % stepsBetween == 0) {
                local.finish();
              }
            }
          }
          return assertThat(x[0]).isCloseTo(5f * stepsBetween, within(1e-3f));
        });
  }

  /** Three fragments take turns, and each has an outer momentum of its own. */
  @Test
  void streamingUpdatesOnlyTheFragmentWhoseTurnItIs() {
    String spec = "streaming:density=0.34,bits=32,keep=0,rate=1,momentum=0.5";
    float[] x = afterOneStep(2, Layout.flat(3), spec, 5, rank -> new float[] {4, 4, 4});

    // Nesterov's first step is 1.5 times the change, and its second adds a quarter of it.
    assertThat(x).containsExactly(7, 7, 6);
  }

  /** The mean bytes that a worker sends in a step. */
  private static double bytesOfAStep(int size, int length, String spec) {
    int steps = 12;
    return LocalGroup.run(
            size,
            world -> {
              float[] x = new float[length];
              try (LocalUpdates local = open(world, Layout.flat(length), x, spec)) {
                world.barrier();
                long before = world.bytesSent();
                for (int step = 0; step < steps; step++) {
                  float[] noise = LocalGroup.gaussian(1000L * step + world.rank(), length);
                  IntStream.range(0, length).forEach(i -> x[i] += noise[i]);
                  local.step();
                }
                world.barrier();
                return (double) (world.bytesSent() - before) / steps;
              }
            })
        .stream()
        .mapToDouble(bytes -> bytes)
        .average()
        .orElseThrow();
  }

  @ParameterizedTest
  @CsvSource({"2, 50", "4, 100", "6, 50", "6, 300"})
  void aSavingIsReachedWithLittleToSpare(int size, int saving) {
    double dense = 8.0 * 100_000 * (size - 1) / size;

    assertThat(dense / bytesOfAStep(size, 100_000, "local:saving=" + saving))
        .isBetween(0.99 * saving, 1.15 * saving);
  }

  @Test
  @Tag("slow")
  void aWorkerAmong32SendsLessThanTwiceWhatItSendsAmong4() {
    String spec = "local:density=0.07,bits=2,exchange=owners";

    assertThat(bytesOfAStep(32, 133_000, spec)).isLessThan(2 * bytesOfAStep(4, 133_000, spec));
  }

  @Test
  void aCheckpointHoldsFrozenPartsOnlyOnce() throws IOException {
    Layout layout =
        Layout.builder().add("body", Layout.Kind.FROZEN, LENGTH).add("head", 100).build();
    LocalGroup.run(
        1,
        world -> {
          try (LocalUpdates local =
              open(world, layout, new float[LENGTH + 100], "local:momentum=0.5")) {
            local.step();
            local.save(folder);
          }
          return true;
        });

    try (Stream<Path> files = Files.list(folder)) {
      assertThat(files.mapToLong(file -> file.toFile().length()).sum())
          .isBetween(4L * LENGTH, 4L * LENGTH + 5000);
    }
  }

  /** The joiner replays rounds whose outer rate and fragment depend on the step. */
  @ParameterizedTest
  @ValueSource(strings = {"local:exchange=owners", "streaming:density=0.2"})
  void aJoinerGetsTheFrozenPartsAndFollowsTheSharedWeights(String spec) throws Exception {
    Layout layout =
        Layout.builder().add("body", Layout.Kind.FROZEN, 50).add("head", LENGTH).build();
    AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_LINK", "20mbit,2ms"))) {
      ElasticGroup.ReplacedWork<Integer> program =
          (world, late) -> {
            float[] x = LocalGroup.gaussian(world.rank(), LENGTH + 50);
            try (LocalUpdates local = open(world, layout, x, spec)) {
              assertThat(Arrays.copyOf(x, 50)).isEqualTo(LocalGroup.gaussian(0, 50));
              if (late) {
                lastStep.set(local.steps() + 20);
              } else if (world.rank() == 1) {
                group.kill(world);
                return 0;
              }
              while (local.steps() < lastStep.get()) {
                float[] noise = LocalGroup.gaussian(3 * local.steps() + world.rank(), LENGTH);
                IntStream.range(0, LENGTH).forEach(i -> x[50 + i] += noise[i]);
                local.step();
              }
              local.finish();
              return Arrays.hashCode(x);
            }
          };
      List<Integer> ends = group.runReplacingRankOne(program, () -> lastStep.set(0));
      assertThat(ends).containsOnly(ends.get(0));
    }
  }
}
