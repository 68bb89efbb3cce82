package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Pass;
import io.gradwire.training.ShardedParameters.Shard;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ShardedParametersTest {
  static final Layout LAYOUT =
      Layout.builder()
          .add("W", 37, 29)
          .add("b", Layout.Kind.DENSE, 2)
          .add("mean", Layout.Kind.STATISTIC, 5)
          .add("table", Layout.Kind.FROZEN, 301)
          .add("empty", 0)
          .build();
  static final int LENGTH = (int) LAYOUT.length();
  static final int W = 37 * 29;
  static final ShardingOptions EXACT =
      ShardingOptions.defaults()
          .weights(Compression.parse("none"))
          .gradients(Compression.parse("none"));

  static ShardedParameters open(Communicator world, ShardingOptions options) {
    return ShardedParameters.open(
        world, "model", LAYOUT, Tensor.wrap(LocalGroup.gaussian(world.rank(), LENGTH)), options);
  }

  static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  static float[] exact(ShardedParameters model) {
    float[] weights = new float[LENGTH];
    model.gatherExact(Tensor.wrap(weights));
    return weights;
  }

  static float[] gathered(ShardedParameters model, String part, Pass pass) {
    float[] values = values(model.gather(part, pass));
    model.release(part);
    return values;
  }

  /** SGD with a momentum in each state tensor. */
  static void descend(Shard shard) {
    float[] step = values(shard.gradient());
    for (Tensor state : shard.state()) {
      float[] momentum = values(state);
      for (int i = 0; i < step.length; i++) {
        step[i] += 0.5f * momentum[i];
      }
      state.write(0, step, 0, step.length);
    }
    float[] weights = values(shard.weights());
    for (int i = 0; i < step.length; i++) {
      weights[i] -= step[i];
    }
    shard.weights().write(0, weights, 0, weights.length);
  }

  private static List<String> sites(String letters) {
    return letters
        .chars()
        .mapToObj(letter -> letter == '-' ? "" : Character.toString(letter))
        .toList();
  }

  @Test
  void eachWorkerOwnsItsShareOfTheLeadersWeights() {
    List<Long> owned =
        LocalGroup.run(
            3,
            world -> {
              try (ShardedParameters model =
                  open(world, ShardingOptions.defaults().stateTensors(2))) {
                float[] leaders = LocalGroup.gaussian(0, LENGTH);
                assertThat(exact(model)).isEqualTo(leaders);
                assertThat(gathered(model, "W", Pass.FORWARD))
                    .isNotEqualTo(Arrays.copyOf(leaders, W))
                    .containsExactly(Arrays.copyOf(leaders, W), within(0.02f));
                assertThat(gathered(model, "b", Pass.FORWARD))
                    .isEqualTo(Arrays.copyOfRange(leaders, W, W + 2));
                assertThat(gathered(model, "mean", Pass.FORWARD))
                    .isEqualTo(Arrays.copyOfRange(leaders, W + 2, W + 7));
                assertThat(gathered(model, "empty", Pass.BACKWARD)).isEmpty();
                Map<String, Shard> shards = new HashMap<>();
                model.update(shard -> shards.put(shard.part().name(), shard));
                assertThat(shards).containsOnlyKeys("W", "b", "mean", "empty");
                assertThat(shards.get("mean").state()).isEmpty();
                Shard shard = shards.get("W");
                assertThat(shard.state())
                    .extracting(Tensor::length)
                    .containsExactly(shard.weights().length(), shard.weights().length());
                assertThat(values(shard.weights())[0]).isEqualTo(leaders[(int) shard.offset()]);
                return shard.weights().length();
              }
            });
    assertThat(owned).containsExactly(358L, 358L, 357L);
  }

  @Test
  void aLargeModelReachesItsOwnersInSeveralRounds() {
    int length = 9_000_001;
    LocalGroup.run(
        2,
        world -> {
          float[] weights = new float[length];
          for (int i = 0; i < length; i++) {
            weights[i] = i * (1 - world.rank());
          }
          try (ShardedParameters model =
              ShardedParameters.open(
                  world, "large", Layout.flat(length), Tensor.wrap(weights), EXACT)) {
            model.gatherExact(Tensor.wrap(weights));
          }
          return assertThat(IntStream.range(0, length).filter(i -> weights[i] != i).count())
              .isZero();
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"aabb", "abab-", "ab", "aaa", "-"})
  void theBackwardPassGetsTheForwardBitsAndNeverThoseOfAnEarlierStep(String letters) {
    boolean hasSites = letters.chars().distinct().count() > 1;
    List<float[]> last =
        LocalGroup.run(
            sites(letters),
            Map.of(),
            world -> {
              try (ShardedParameters model = open(world, ShardingOptions.defaults())) {
                float[] forward = gathered(model, "W", Pass.FORWARD);
                long number = world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).number();
                assertThat(gathered(model, "W", Pass.BACKWARD)).isEqualTo(forward);
                Round round =
                    model.reduce("W", Tensor.wrap(LocalGroup.gaussian(9 + world.rank(), W)), 1);
                assertThat(round.number() - number)
                    .as("the world's rounds")
                    .isEqualTo(hasSites ? 1 : 2);
                model.update(ShardedParametersTest::descend);
                float[] backward = gathered(model, "W", Pass.BACKWARD);
                assertThat(backward)
                    .isNotEqualTo(forward)
                    .isEqualTo(gathered(model, "W", Pass.FORWARD));
                return backward;
              }
            });
    assertThat(last).allSatisfy(theirs -> assertThat(theirs).isEqualTo(last.get(0)));
  }

  @Test
  void aBackwardGatherWaitsForNoOtherSite() {
    CountDownLatch firstSiteIsDone = new CountDownLatch(2);
    LocalGroup.run(
        sites("aabb"),
        Map.of(),
        world -> {
          try (ShardedParameters model = open(world, ShardingOptions.defaults())) {
            float[] forward = gathered(model, "W", Pass.FORWARD);
            if (world.rank() >= 2) {
              assertThat(firstSiteIsDone.await(1, TimeUnit.MINUTES)).isTrue();
            }
            CompletableFuture<Round> reduction =
                model.reduceAsync("b", Tensor.wrap(new float[2]), 1);
            assertThat(values(model.gatherAsync("W", Pass.BACKWARD).get())).isEqualTo(forward);
            firstSiteIsDone.countDown();
            return reduction.get();
          }
        });
  }

  @Test
  void gradientsAreWeightedStatisticsAreNotAndARankWithNanIsLeftOut() {
    LocalGroup.run(
        sites("aabb"),
        Map.of(),
        world -> {
          int rank = world.rank();
          try (ShardedParameters model = open(world, EXACT)) {
            float[] before = exact(model);
            for (Layout.Part part : LAYOUT.parts().subList(0, 3)) {
              Tensor gradient =
                  Tensor.wrap(
                      ByteBuffer.allocate(2 * (int) part.length()).order(ByteOrder.LITTLE_ENDIAN),
                      DataType.FLOAT16);
              float[] values = new float[(int) part.length()];
              Arrays.fill(values, new float[] {1, 5, Float.NaN, 100}[rank]);
              gradient.write(0, values, 0, values.length);
              Round round = model.reduce(part.name(), gradient, new int[] {3, 1, 8, 0}[rank]);
              assertThat(round.leftOut())
                  .isEqualTo(Map.of(2, Round.Reason.NOT_FINITE, 3, Round.Reason.NO_WEIGHT));
            }
            assertThat(values(model.gradient("W"))).containsOnly(2f);
            model.update(ShardedParametersTest::descend);
            // No gradient is applied twice.
            model.update(ShardedParametersTest::descend);
            for (int i = 0; i < W + 7; i++) {
              before[i] -= i < W + 2 ? 2 : 3;
            }
            return assertThat(exact(model)).isEqualTo(before);
          }
        });
  }

  @Test
  void aRankWhoseGradientOverflowsFp16IsLeftOut() {
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, EXACT.gradients(Compression.parse("fp16")))) {
            float[] gradient = new float[W];
            Arrays.fill(gradient, world.rank() == 0 ? 70_000 : 1);
            assertThat(model.reduce("W", Tensor.wrap(gradient), 1).leftOut())
                .isEqualTo(Map.of(0, Round.Reason.NOT_FINITE));
            return assertThat(values(model.gradient("W"))).containsOnly(1f);
          }
        });
  }

  @Test
  void withErrorFeedbackWhatTheCodecDropsArrivesLater() {
    float[] gradient = LocalGroup.gaussian(7, W);
    List<Double> errors =
        Stream.of("int4:feedback=false", "int4")
            .map(
                spec ->
                    LocalGroup.run(
                            2,
                            world -> {
                              try (ShardedParameters model =
                                  open(world, EXACT.gradients(Compression.parse(spec)))) {
                                float[] before = exact(model);
                                for (int step = 0; step < 20; step++) {
                                  CompletableFuture<Round> round =
                                      model.reduceAsync("W", Tensor.wrap(gradient), 1);
                                  model.update(ShardedParametersTest::descend);
                                  assertThat(round.get().contributors()).hasSize(2);
                                }
                                float[] after = exact(model);
                                return IntStream.range(0, W)
                                    .mapToDouble(
                                        i -> Math.abs(before[i] - after[i] - 20 * gradient[i]))
                                    .max()
                                    .orElseThrow();
                              }
                            })
                        .get(0))
            .toList();
    assertThat(errors.get(0)).isGreaterThan(1);
    assertThat(errors.get(1)).isLessThan(0.3);
  }

  @Test
  void mistakesAreRefusedAndLeaveTheModelWorking() {
    LocalGroup.run(
        1,
        world -> {
          assertThatThrownBy(() -> open(world, EXACT.gradients(Compression.parse("topk"))))
              .hasMessageContaining("needs a reducer");
          assertThatThrownBy(
                  () -> open(world, EXACT.weights(Compression.parse("int8:rounding=stochastic"))))
              .hasMessageContaining("other bits");
          ShardedParameters model = open(world, EXACT);
          assertThatThrownBy(() -> model.gather("tabel", Pass.FORWARD))
              .hasMessageContaining("did you mean table");
          assertThatThrownBy(() -> model.release("W")).hasMessageContaining("is not gathered");
          assertThatThrownBy(() -> model.reduce("table", Tensor.wrap(new float[301]), 1))
              .hasMessageContaining("frozen");
          assertThatThrownBy(() -> model.reduceAsync("b", Tensor.wrap(new float[3]), 1))
              .hasMessageContaining("has 3 elements");
          assertThatThrownBy(() -> model.reduceAsync("b", Tensor.wrap(new float[2]), -1))
              .hasMessageContaining("weight is -1");
          Tensor held = model.gather("W", Pass.FORWARD);
          assertThatThrownBy(() -> model.gather("W", Pass.BACKWARD))
              .hasMessageContaining("release it first");
          gathered(model, "table", Pass.FORWARD);
          assertThat(values(held)).isEqualTo(Arrays.copyOf(exact(model), W));
          Tensor nan = Tensor.wrap(new float[] {0, Float.NaN});
          assertThatThrownBy(() -> IntStream.range(0, 32).forEach(i -> model.reduce("b", nan, 1)))
              .isInstanceOf(NonFiniteException.class);
          model.close();
          return assertThatThrownBy(() -> exact(model)).hasMessageContaining("is closed");
        });
  }

  @Test
  void aRankThatSkipsAnUpdateIsNamed() {
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, EXACT)) {
            if (world.rank() == 0) {
              model.update(shard -> {});
            }
            return assertThatThrownBy(() -> model.gather("W", Pass.FORWARD))
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("at step 0", "at step 1");
          }
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3})
  void aLossIsAnErrorEvenWhereTheGroupGoesOn(int minMembers) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, minMembers)) {
      CyclicBarrier ready = new CyclicBarrier(3);
      group.run(
          world -> {
            try (ShardedParameters model = open(world, EXACT)) {
              ready.await();
              if (world.rank() == 2) {
                group.kill(world);
                return 0;
              }
              for (ThrowingCallable call :
                  List.<ThrowingCallable>of(
                      () -> model.gather("W", Pass.FORWARD),
                      () -> model.update(shard -> {}),
                      () -> exact(model))) {
                assertThatThrownBy(call)
                    .isInstanceOf(GroupLostException.class)
                    .hasMessageContainingAll("2", "resume from a checkpoint");
              }
              return 0;
            }
          });
    }
  }

  @Test
  void aWorkerThatJoinsARunningGroupIsRefused() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      CountDownLatch refused = new CountDownLatch(1);
      CyclicBarrier sharded = new CyclicBarrier(3);
      Future<?> lost =
          group.start(
              2,
              world -> {
                world.barrier();
                group.kill(world);
                return 0;
              });
      List<Future<Integer>> survivors =
          Stream.of(0, 1)
              .map(
                  rank ->
                      group.start(
                          rank,
                          world -> {
                            world.barrier();
                            lost.get();
                            world.barrier();
                            try (ShardedParameters model = open(world, EXACT)) {
                              sharded.await();
                              refused.await();
                              assertThat(exact(model)).isEqualTo(LocalGroup.gaussian(0, LENGTH));
                            }
                            return 0;
                          }))
              .toList();
      sharded.await(1, TimeUnit.MINUTES);
      try {
        group
            .start(
                2,
                world ->
                    assertThatThrownBy(() -> open(world, EXACT))
                        .isInstanceOf(GroupLostException.class)
                        .hasMessageContainingAll("rank 2 is new", "resume from a checkpoint"))
            .get();
      } finally {
        refused.countDown();
      }
      for (Future<Integer> survivor : survivors) {
        survivor.get();
      }
    }
  }
}
