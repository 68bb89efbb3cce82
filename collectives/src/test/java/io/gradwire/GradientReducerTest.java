package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class GradientReducerTest {
  private static final List<String> SPECS =
      List.of(
          "none",
          "topk",
          "topk:density=0.6,bits=16",
          "dgc:momentum=0.9",
          "dgc:momentum=0.9,bits=2,masking=true,warmup=2,clip=1,scope=tensor");

  private static GradientReducer reducer(Communicator world, String spec, int length) {
    return world.reducer("model", Layout.flat(length), Compression.parse(spec));
  }

  private static float[] reduce(GradientReducer reducer, double weight, float... gradient) {
    reducer.reduce(Tensor.wrap(gradient), weight);
    return gradient;
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 3, 5, 7})
  void allRanksHoldTheSameBitsForEveryCodecAndLength(int size) {
    List<List<Integer>> hashes =
        LocalGroup.run(
            size,
            world -> {
              List<Integer> seen = new ArrayList<>();
              for (String spec : SPECS) {
                for (int length : new int[] {0, 1, 7, 2305, 100_003}) {
                  try (GradientReducer reducer = reducer(world, spec, length)) {
                    for (int step = 0; step < 3; step++) {
                      float[] result =
                          reduce(
                              reducer,
                              1 + world.rank(),
                              LocalGroup.gaussian(10L * step + world.rank(), length));
                      assertThat(length == 0 || !Arrays.equals(result, new float[length])).isTrue();
                      seen.add(Arrays.hashCode(result));
                    }
                  }
                }
              }
              return seen;
            });
    assertThat(hashes).containsOnly(hashes.get(0));
  }

  /** At 0.6 the frames go through the dense exchange, and at 0.01 they are gathered. */
  @ParameterizedTest
  @ValueSource(strings = {"topk:density=0.01,bits=4", "topk:density=0.6,bits=16"})
  void theResultIsTheMeanOfTheRanksFramesOnEitherPath(String spec) {
    int length = 100_003;
    float[] expected = new float[length];
    for (int rank = 0; rank < 5; rank++) {
      try (Compressor alone = Compression.parse(spec).compressor(Layout.flat(length))) {
        float[] sent = new float[length];
        alone.decompress(
            alone.compress(Tensor.wrap(LocalGroup.gaussian(rank, length))), Tensor.wrap(sent));
        IntStream.range(0, length).forEach(i -> expected[i] += sent[i]);
      }
    }
    IntStream.range(0, length).forEach(i -> expected[i] /= 5);

    List<float[]> results =
        LocalGroup.run(
            5,
            world ->
                reduce(
                    reducer(world, spec, length), 64, LocalGroup.gaussian(world.rank(), length)));

    assertThat(Arrays.mismatch(results.get(3), expected)).isEqualTo(-1);
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 4, 64})
  @Tag("slow")
  void aRankNeverSendsMoreThanDenseWould(int size) {
    int length = 40_000;
    LocalGroup.run(
        size,
        world -> {
          long dense =
              reducer(world, "none", length)
                  .reduce(Tensor.wrap(LocalGroup.gaussian(0, length)))
                  .bytesSent();
          for (String density : List.of("0.001", "0.02", "0.3", "0.9", "1")) {
            Round round =
                reducer(world, "topk:density=" + density, length)
                    .reduce(Tensor.wrap(LocalGroup.gaussian(world.rank(), length)));
            assertThat(round.bytesSent())
                .as("density %s", density)
                .isLessThanOrEqualTo(density.equals("0.001") ? dense / 4 : dense);
          }
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "topk:density=1", "dgc:density=1,bits=32,momentum=0.5"})
  void gradientsAreWeightedStatisticsAreNotAndFrozenPartsAreZero(String spec) {
    Layout layout =
        Layout.builder()
            .add("mean", Layout.Kind.STATISTIC)
            .add("w")
            .add("frozen", Layout.Kind.FROZEN)
            .add("b", Layout.Kind.DENSE)
            .build();
    LocalGroup.run(
        3,
        world -> {
          float mine = new float[] {4, 8, 1000}[world.rank()];
          float[] gradient = {mine, mine, Float.NaN, -mine};
          Round round =
              world
                  .reducer("model", layout, Compression.parse(spec))
                  .reduce(Tensor.wrap(gradient), new int[] {1, 3, 0}[world.rank()]);
          assertThat(gradient).containsExactly(6, 7, 0, -7);
          assertThat(round.contributors()).containsExactly(0, 1);
          assertThat(round.leftOut()).isEqualTo(Map.of(2, Round.Reason.NO_WEIGHT));
          assertThat(round.totalWeight()).isEqualTo(4);
          return null;
        });
  }

  @ParameterizedTest
  @CsvSource({"1, 1", "1, 64", "1, 0"})
  void aShortBatchDoesNotAmplifyTheResidual(int first, int second) {
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = reducer(world, "topk:density=0.5", 2);
          assertThat(reduce(reducer, 64, 8, world.rank() == 0 ? 4 : 0)).containsExactly(8, 0);
          assertThat(reduce(reducer, world.rank() == 0 ? first : second, 0, 0))
              .containsExactly(0, 2);
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "dgc:momentum=0.9"})
  void aRoundCompletesWhenRanksHaveNothingToSend(String spec) {
    LocalGroup.run(
        3,
        world -> {
          GradientReducer reducer = reducer(world, spec, 90_000);
          assertThat(
                  Arrays.equals(
                      reduce(reducer, 0, LocalGroup.gaussian(1, 90_000)), new float[90_000]))
              .isTrue();
          float[] gradient = new float[90_000];
          gradient[77_777] = world.rank() == 1 ? 3 : 0;
          assertThat(reduce(reducer, 1, gradient)[77_777]).isEqualTo(1);
          return null;
        });
  }

  @Test
  void aRankWithNaNIsLeftOutAndKeepsItsState() {
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = reducer(world, "topk:density=0.5", 2);
          boolean sick = world.rank() == 1;
          assertThat(reduce(reducer, 1, 8, sick ? 4 : 0)).containsExactly(8, 0);

          float[] gradient = {sick ? Float.NaN : 3, sick ? 100 : 0};
          Round round = reducer.reduce(Tensor.wrap(gradient));
          assertThat(gradient).containsExactly(3, 0);
          assertThat(round.leftOut()).isEqualTo(Map.of(1, Round.Reason.NOT_FINITE));

          assertThat(reduce(reducer, 1, 0, 0)).containsExactly(0, 2);
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "topk"})
  void manyNonFiniteGradientsInARowFailEveryRankAndSpareTheGroup(String spec) {
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = reducer(world, spec, 1);
          float mine = world.rank() == 1 ? Float.POSITIVE_INFINITY : 5;
          for (int step = 0; step < 63; step++) {
            assertThat(reduce(reducer, 1, step == 31 ? 5 : mine)).containsExactly(5);
          }
          assertThatThrownBy(() -> reduce(reducer, 1, mine))
              .isInstanceOf(NonFiniteException.class)
              .hasMessageContainingAll("rank 1", "32 times");
          assertThat(reduce(reducer, 1, 2)).containsExactly(2);
          return null;
        });
  }

  @Test
  void dgcAtDensityOneIsMomentumSgd() {
    LocalGroup.run(
        2,
        world -> {
          GradientReducer dense = reducer(world, "none", 50);
          GradientReducer dgc =
              reducer(world, "dgc:density=1,bits=32,masking=false,momentum=0.9", 50);
          float[] velocity = new float[50];
          for (int step = 0; step < 30; step++) {
            float[] gradient = LocalGroup.gaussian(2L * step + world.rank(), 50);
            float[] mean = reduce(dense, 10 + world.rank(), gradient.clone());
            IntStream.range(0, 50).forEach(i -> velocity[i] = 0.9f * velocity[i] + mean[i]);
            assertThat(reduce(dgc, 10 + world.rank(), gradient))
                .containsExactly(velocity, within(1e-5f));
          }
          return null;
        });
  }

  @Test
  void theClippingLimitGrowsWithTheRootOfTheGroupsSize() {
    assertThat(
            LocalGroup.run(
                4, world -> reduce(reducer(world, "topk:density=1,clip=1", 1), 1, 16)[0]))
        .containsOnly(2f);
  }

  @Test
  void aCallersMistakeLeavesTheGroupIntact() {
    LocalGroup.run(
        2,
        world -> {
          GradientReducer reducer = reducer(world, "topk:density=1", 2);
          if (world.rank() == 0) {
            Tensor readOnly =
                Tensor.wrap(
                    ByteBuffer.allocate(8).asReadOnlyBuffer().order(ByteOrder.LITTLE_ENDIAN),
                    DataType.FLOAT32);
            assertThatThrownBy(() -> reduce(reducer, 1, 1, 2, 3))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("3 elements");
            assertThatThrownBy(() -> reduce(reducer, -1, 1, 2))
                .hasMessageContaining("the weight is -1");
            assertThatThrownBy(() -> reduce(reducer, Double.NaN, 1, 2))
                .hasMessageContaining("the weight is NaN");
            assertThatThrownBy(() -> reducer.reduce(readOnly)).hasMessageContaining("read-only");
            assertThatThrownBy(() -> world.broadcast(Tensor.wrap(new float[1]), 2))
                .hasMessageContaining("the root is 2");
            assertThatThrownBy(() -> reducer(world, "dgc", 2)).hasMessageContaining("momentum=");
          }
          assertThat(reduce(reducer, 1, 1, 2)).containsExactly(1, 2);
          reducer.close();
          assertThatThrownBy(() -> reduce(reducer, 1, 1, 2))
              .isInstanceOf(IllegalStateException.class);
          return null;
        });
  }
}
