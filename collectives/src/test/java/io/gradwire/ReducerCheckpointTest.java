package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ReducerCheckpointTest {
  private static final Layout LAYOUT =
      Layout.builder().add("w", 30, 10).add("b", Layout.Kind.DENSE, 10).build();

  @TempDir Path folder;

  /**
   * Runs some steps in a new group, starting from a checkpoint and ending with one. Returns the
   * results' hashes.
   */
  private List<Integer> steps(String spec, int from, int to) {
    return LocalGroup.run(
            2,
            world -> {
              GradientReducer reducer = world.reducer("model", LAYOUT, Compression.parse(spec));
              Path file = folder.resolve("rank-" + world.rank());
              if (from > 0) {
                reducer.restore(file);
              }
              List<Integer> hashes = new ArrayList<>();
              for (int step = from; step < to; step++) {
                float[] gradient = LocalGroup.gaussian(2L * step + world.rank(), 310);
                reducer.reduce(Tensor.wrap(gradient), step == 10 ? 3 : 16 + world.rank());
                hashes.add(Arrays.hashCode(gradient));
              }
              reducer.save(file);
              return hashes;
            })
        .get(1);
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "topk", "dgc:momentum=0.9,warmup=15,masking=true,bits=4"})
  void tenStepsARestartAndTenStepsEqualTwenty(String spec) {
    List<Integer> straight = steps(spec, 0, 20);
    steps(spec, 0, 10);

    assertThat(steps(spec, 10, 20)).isEqualTo(straight.subList(10, 20));
  }

  @Test
  void anotherRanksFileIsRefusedByName() {
    steps("topk", 0, 1);
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = world.reducer("model", LAYOUT, Compression.parse("topk"));
          Path theirs = folder.resolve("rank-" + (1 - world.rank()));
          return assertThatThrownBy(() -> reducer.restore(theirs))
              .isInstanceOf(CheckpointException.class)
              .hasMessageContainingAll(theirs.toString(), "this is rank " + world.rank());
        });
  }

  @Test
  void filesOfDifferentStepsFailBeforeTheyTakeEffect() throws Exception {
    steps("topk", 0, 2);
    Files.move(folder.resolve("rank-1"), folder.resolve("old"));
    steps("topk", 0, 3);
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = world.reducer("model", LAYOUT, Compression.parse("topk"));
          reducer.restore(folder.resolve(world.rank() == 0 ? "rank-0" : "old"));
          return assertThatThrownBy(() -> reducer.reduce(Tensor.wrap(new float[310])))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("step 2", "step 3", "has restored " + folder);
        });
  }

  @Test
  void aNewRankTakesTheStepFromAnothersFileAndNoResidual() {
    steps("topk", 0, 2);
    List<Double> sent =
        Stream.of(2, 3)
            .map(
                size ->
                    LocalGroup.run(
                            size,
                            world -> {
                              GradientReducer reducer =
                                  world.reducer("model", LAYOUT, Compression.parse("topk"));
                              reducer.restore(folder.resolve("rank-" + world.rank() % 2));
                              float[] mean = new float[310];
                              reducer.reduce(Tensor.wrap(mean), 16 + world.rank() % 2);
                              // Scaled by the sum of the weights, to undo the mean.
                              return IntStream.range(0, 310)
                                      .mapToDouble(i -> Math.abs(mean[i]))
                                      .sum()
                                  * (size == 2 ? 33 : 49);
                            })
                        .get(0))
            .toList();
    assertThat(sent.get(0)).isPositive().isCloseTo(sent.get(1), withinPercentage(0.1));
  }

  @Test
  void ranksThatRestoreDifferentPointsOfAWarmUpFailAtOnce() {
    String spec = "topk:warmup=15";
    steps(spec, 0, 10);
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = world.reducer("model", LAYOUT, Compression.parse(spec));
          if (world.rank() == 0) {
            reducer.restore(folder.resolve("rank-0"));
          }
          return assertThatThrownBy(() -> reducer.reduce(Tensor.wrap(new float[310])))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("warm-up", "spec epoch 10", "spec epoch 0", "same step");
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aLeaversResidualIsInItsOwnFileOrItsHeirsAndNeverInBoth(boolean roundBetween)
      throws Exception {
    Compression half = Compression.parse("topk:density=0.5,bits=32");
    CountDownLatch left = new CountDownLatch(1);
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      group.run(
          world -> {
            GradientReducer reducer = world.reducer("model", Layout.flat(2), half);
            reducer.reduce(Tensor.wrap(new float[] {9, 7 * world.rank()}));
            if (world.rank() == 1) {
              assertThat(world.leave(Duration.ofMinutes(1))).isTrue();
              left.countDown();
              return null;
            }
            assertThat(left.await(1, TimeUnit.MINUTES)).isTrue();
            if (roundBetween) {
              world.barrier();
            }
            reducer.save(folder.resolve("heir"));
            return null;
          });
    }
    try (Communicator world = Communicator.builder().size(1).build()) {
      GradientReducer reducer = world.reducer("model", Layout.flat(2), half);
      reducer.restore(folder.resolve("heir"));
      float[] drained = new float[2];
      reducer.reduce(Tensor.wrap(drained));
      assertThat(drained).containsExactly(0, roundBetween ? 7 : 0);
    }
  }

  @Test
  void aForeignFileIsRefusedByNameAndSparesTheGroup() {
    steps("topk", 0, 1);
    try (Communicator world = Communicator.builder().size(1).build()) {
      GradientReducer reducer = world.reducer("model", Layout.flat(310), Compression.parse("topk"));
      assertThatThrownBy(() -> reducer.restore(folder.resolve("rank-0")))
          .isInstanceOf(CheckpointException.class)
          .hasMessageContainingAll("rank-0", "\"flat\"");
      assertThat(reducer.reduce(Tensor.wrap(new float[310])).contributors()).containsExactly(0);
    }
  }

  /** The file was saved by version 1 after one gradient of a = (8, 4) and b = (2), at weight 64. */
  @Test
  void aVersionOneFileRestoresWithItsPartsInAnotherOrder() throws Exception {
    try (Communicator world = Communicator.builder().size(1).build()) {
      GradientReducer reducer =
          world.reducer(
              "model",
              Layout.builder().add("b", 1).add("a", 2).build(),
              Compression.parse("topk:density=0.3,bits=32"));
      reducer.restore(
          Path.of(ReducerCheckpointTest.class.getResource("/reducer-v1.checkpoint").toURI()));
      float[] shortBatch = {4.25f, 0, 0};
      reducer.reduce(Tensor.wrap(shortBatch), 32);
      float[] next = new float[3];
      reducer.reduce(Tensor.wrap(next), 64);

      assertThat(shortBatch).containsExactly(4.125f, 0, 0);
      assertThat(next).containsExactly(0, 0, 4);
    }
  }
}
