package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Workers that join a running group, for the first time or after an eviction. */
class JoiningTest {
  private static final Map<String, String> PATIENT = Map.of("GRADWIRE_PEER_TIMEOUT", "1h");

  /** Repeats a step until a worker has joined in it, and returns that round. */
  static Round untilJoined(Supplier<Round> step) {
    return Stream.generate(step)
        .filter(round -> !round.joined().isEmpty())
        .findFirst()
        .orElseThrow();
  }

  /**
   * The worker trains through parameter servers, so it may finish without making a call at which it
   * could join.
   */
  @Test
  void aRestartedWorkerOfServersClosesQuietlyAfterItsGroupHasEnded() throws Exception {
    Map<String, String> served =
        Map.of("GRADWIRE_PEER_TIMEOUT", "1h", "GRADWIRE_SERVERS", "127.0.0.1:1");
    try (ElasticGroup group = new ElasticGroup(2, 1, served)) {
      CompletableFuture<Communicator> joiner = new CompletableFuture<>();

      Future<?> member = group.start(0, world -> joiner.get());
      group
          .start(
              1,
              world -> {
                group.kill(world);
                return true;
              })
          .get();
      Future<Boolean> late =
          group.start(
              1,
              world -> {
                boolean joining = world.view().isJoining();
                CountDownLatch ended = ElasticGroup.whenFailed(world);
                joiner.complete(world);
                assertThat(ended.await(1, TimeUnit.MINUTES)).isTrue();
                return joining;
              });
      member.get();

      assertThat(late.get()).isTrue();
    }
  }

  @Test
  void aNewWorkerTakesAFreeRankAndJoinsAtTheJoinPoint() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      LocalGroup.Work<Round> program =
          world ->
              untilJoined(
                  () -> {
                    Round round = world.joinPoint();
                    SurvivalTest.checkedSum(world, 5);
                    return round;
                  });
      CompletableFuture<Future<Round>> joiner = new CompletableFuture<>();
      List<Round> rounds =
          group.run(
              world -> {
                if (world.rank() != 1) {
                  return program.run(world);
                }
                group.kill(world);
                joiner.complete(
                    group.start(
                        -1,
                        late -> {
                          assertThat(late.rank()).isEqualTo(1);
                          assertThat(late.view().isJoining()).isTrue();
                          assertThat(late.view().toString())
                              .matches("view \\d+ of ranks \\[[\\d, ]+], joining");
                          assertThat(late.view().members()).containsExactly(0, 1, 2);
                          Round first = program.run(late);
                          assertThat(late.view().isJoining()).isFalse();
                          return first;
                        }));
                return joiner.get().get();
              });
      assertThat(rounds)
          .allSatisfy(
              round -> {
                assertThat(round.number()).isEqualTo(rounds.get(0).number());
                assertThat(round.joined()).containsExactly(1);
                assertThat(round.contributors()).containsExactly(0, 1, 2);
              });
    }
  }

  @Test
  void belowTheMinimumARoundWaitsForAJoinerWhoTakesUpTheWarmUp() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      Compression warming = Compression.parse("topk:density=0.001,warmup=10");
      Function<GradientReducer, Round> step =
          reducer -> reducer.reduce(Tensor.wrap(LocalGroup.gaussian(1, 50_000)));
      CountDownLatch gone = new CountDownLatch(2);
      List<Round> rounds =
          group.run(
              world -> {
                GradientReducer reducer = world.reducer("model", Layout.flat(50_000), warming);
                IntStream.range(0, 6).forEach(i -> step.apply(reducer));
                if (world.rank() == 0) {
                  step.apply(reducer);
                  return step.apply(reducer);
                }
                world.close();
                gone.countDown();
                assertThat(gone.await(1, TimeUnit.MINUTES)).isTrue();
                return world.rank() == 1
                    ? null
                    : group
                        .start(
                            2,
                            late -> {
                              GradientReducer own =
                                  late.reducer("model", Layout.flat(50_000), warming);
                              assertThat(step.apply(own).number()).isEqualTo(6);
                              own.markWeightsCurrent();
                              return step.apply(own);
                            })
                        .get();
              });
      assertThat(rounds.get(0).contributors()).containsExactly(0, 2);
      assertThat(rounds.get(2).frameBytes()).isCloseTo(rounds.get(0).frameBytes(), within(200L));
    }
  }

  private static GradientReducer reducer(Communicator world, String name, int length) {
    return world.reducer(name, Layout.flat(length), Compression.parse("none"));
  }

  private static Round reduce(GradientReducer reducer, int length) {
    return reducer.reduce(Tensor.wrap(new float[length]), 0);
  }

  @Test
  void aJoinerThatDiffersIsRefusedAndTheGroupGoesOn() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, PATIENT)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              GradientReducer reducer = reducer(world, "model", 5);
              return untilJoined(() -> reduce(reducer, 5));
            }
            world.close();
            assertThatThrownBy(group.start(1, late -> reduce(reducer(late, "model", 6), 6))::get)
                .cause()
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("cannot join", "[6]", "[5]", "rank 0");
            return group.start(1, late -> reduce(reducer(late, "model", 5), 5)).get();
          });
    }
  }

  @Test
  void aJoinersCallsFailAtOnceAndItCanStillJoin() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, PATIENT)) {
      LocalGroup.Work<Round> joiner =
          late -> {
            assertThatThrownBy(late::barrier)
                .isInstanceOf(NotJoinedException.class)
                .hasMessageContainingAll("barrier", "call joinPoint()", "catch NotJoinedException");
            Tensor tensor = Tensor.wrap(new float[1]);
            assertThatThrownBy(late.allReduceAsync(tensor, ReduceOp.SUM)::join)
                .hasCauseInstanceOf(NotJoinedException.class);
            assertThatThrownBy(() -> late.send(tensor, 0)).isInstanceOf(NotJoinedException.class);
            assertThatThrownBy(() -> late.receive(tensor, 0))
                .isInstanceOf(NotJoinedException.class);
            return late.joinPoint();
          };
      group.run(
          world -> {
            if (world.rank() == 0) {
              return untilJoined(world::joinPoint);
            }
            world.close();
            return assertThat(group.start(1, joiner).get().joined()).containsExactly(1);
          });
    }
  }

  /** The member is left alone at the start of a step, with many calls before the next reduction. */
  @Test
  void aGroupBelowItsMinimumGoesOnToTheReducerAtWhichAJoinerWaits() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      CountDownLatch gone = new CountDownLatch(2);
      LocalGroup.Work<Round> step =
          world -> {
            GradientReducer first = reducer(world, "first", 1);
            GradientReducer second = reducer(world, "second", 1);
            if (!world.view().isJoining()) {
              reduce(second, 1);
            }
            for (int i = 0; i < 100; i++) {
              Tensor tensor = Tensor.wrap(new float[1]);
              if (world.rank() == 0) {
                assertThat(world.broadcast(tensor, 0).contributors()).containsExactly(0);
              } else {
                assertThatThrownBy(() -> world.broadcast(tensor, 0))
                    .isInstanceOf(NotJoinedException.class);
              }
            }
            assertThat(reduce(first, 1).joined()).containsExactly(1);
            return reduce(second, 1);
          };
      List<Round> rounds =
          group.run(
              world -> {
                if (world.rank() == 0) {
                  return step.run(world);
                }
                world.close();
                gone.countDown();
                assertThat(gone.await(1, TimeUnit.MINUTES)).isTrue();
                return world.rank() == 1 ? group.start(1, step).get() : null;
              });
      assertThat(rounds.subList(0, 2))
          .allSatisfy(
              round -> {
                assertThat(round.number()).isEqualTo(102);
                assertThat(round.joined()).containsExactly(1);
              });
    }
  }

  @Test
  void anEvictedMemberChangesNoMemberAndNoCheckpointAndRejoinsWithoutItsResidual(
      @TempDir Path folder) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      CountDownLatch evicted = new CountDownLatch(1);
      Path file = folder.resolve("rank-0");
      group.run(
          world -> {
            GradientReducer reducer =
                world.reducer("model", Layout.flat(2), Compression.parse("topk:density=0.5"));
            boolean victim = world.rank() == 0;
            reducer.reduce(Tensor.wrap(new float[] {9, victim ? 6 : 0}));
            if (victim) {
              reducer.save(file);
              byte[] saved = Files.readAllBytes(file);
              Files.write(file, new byte[] {1});
              group.setDisconnected(world, true);
              assertThat(evicted.await(1, TimeUnit.MINUTES)).isTrue();
              group.setDisconnected(world, false);
              reducer.save(file);
              assertThat(file).hasBinaryContent(new byte[] {1});
              assertThat(saved).hasSizeGreaterThan(1);
            }
            Round back =
                untilJoined(
                    () -> {
                      float[] gradient = {victim ? 1000 : 2, 0};
                      Round round = reducer.reduce(Tensor.wrap(gradient));
                      assertThat(gradient).containsExactly(2, 0);
                      evicted.countDown();
                      return round;
                    });
            assertThat(back.leftOut()).isEqualTo(Map.of(0, Round.Reason.STALE));
            reducer.markWeightsCurrent();
            float[] gradient = new float[2];
            assertThat(reducer.reduce(Tensor.wrap(gradient)).contributors())
                .containsExactly(0, 1, 2);
            assertThat(gradient).containsOnly(0);
            return null;
          });
      assertThat(folder.toFile().list()).containsExactly("rank-0");
    }
  }

  /**
   * Runs steps of one reduction and two means with the same signature, and has rank 2 evicted
   * before the second mean.
   */
  @Test
  void anEvictedMembersSumThrowsAndItRejoinsAtTheReducer() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      CountDownLatch cutOff = new CountDownLatch(1);
      CountDownLatch evicted = new CountDownLatch(3);
      List<Round> rounds =
          group.run(
              world -> {
                GradientReducer reducer =
                    world.reducer("model", Layout.flat(1), Compression.parse("none"));
                for (int step = 0; ; step++) {
                  Round round = reducer.reduce(Tensor.wrap(new float[1]));
                  if (!round.joined().isEmpty()) {
                    return round;
                  }
                  for (float metric : new float[] {1, 100}) {
                    if (world.rank() != 2 && step == 1 && metric == 100) {
                      // With the others' data, rank 2 could still finish this sum.
                      assertThat(cutOff.await(1, TimeUnit.MINUTES)).isTrue();
                    } else if (step == 1 && metric == 100) {
                      group.setDisconnected(world, true);
                      cutOff.countDown();
                      assertThat(evicted.await(1, TimeUnit.MINUTES)).isTrue();
                      group.setDisconnected(world, false);
                      assertThatThrownBy(
                              () -> world.allReduce(Tensor.wrap(new float[1]), ReduceOp.MEAN))
                          .isInstanceOf(NotJoinedException.class);
                      assertThat(world.view().isJoining()).isTrue();
                      break;
                    }
                    float[] mean = {metric};
                    Round sum = world.allReduce(Tensor.wrap(mean), ReduceOp.MEAN);
                    if (sum.contributors().size() == 2) {
                      evicted.countDown();
                    }
                    assertThat(sum.joined()).isEmpty();
                    assertThat(mean).containsExactly(metric);
                  }
                }
              });
      assertThat(rounds)
          .allSatisfy(
              round -> {
                assertThat(round.joined()).containsExactly(2);
                assertThat(round.leftOut()).isEqualTo(Map.of(2, Round.Reason.STALE));
              });
    }
  }

  @Test
  void aJoinerThatMakesAWrongCallAfterJoiningFailsAlone() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, PATIENT)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              untilJoined(world::joinPoint);
              return assertThat(SurvivalTest.checkedSum(world, 3_000_000).contributors())
                  .containsExactly(0);
            }
            world.close();
            return assertThatThrownBy(
                    group.start(
                            1,
                            late -> {
                              late.joinPoint();
                              return SurvivalTest.checkedSum(late, 4_000_000);
                            })
                        ::get)
                .cause()
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("4000000 FLOAT32", "3000000 FLOAT32");
          });
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void anEvictedMemberThatClosesIsToldIfItHasAResultThatMayNotCount(boolean hasResult)
      throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      CountDownLatch evicted = new CountDownLatch(1);
      CountDownLatch done = new CountDownLatch(1);
      group.run(
          world -> {
            if (hasResult) {
              SurvivalTest.checkedSum(world, 1);
            }
            if (world.rank() == 0) {
              assertThat(SurvivalTest.checkedSum(world, 1).contributors()).containsExactly(0);
              evicted.countDown();
              return done.await(1, TimeUnit.MINUTES);
            }
            group.setDisconnected(world, true);
            assertThat(evicted.await(1, TimeUnit.MINUTES)).isTrue();
            group.setDisconnected(world, false);
            Throwable failure = catchThrowable(world::close);
            done.countDown();
            if (hasResult) {
              return assertThat(failure)
                  .isInstanceOf(GroupLostException.class)
                  .hasMessageContaining("was evicted");
            }
            assertThat(failure).isNull();
            return null;
          });
    }
  }
}
