package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * The loss of members, on real sockets. The peer timeout is an hour wherever no worker should have
 * to wait for it.
 */
class SurvivalTest {
  private static final Map<String, String> PATIENT = Map.of("GRADWIRE_PEER_TIMEOUT", "1h");

  /** Sums a power of two from each rank, and checks the sum against the contributors. */
  static Round checkedSum(Communicator world, int length) {
    float[] data = new float[length];
    Arrays.fill(data, 1 << (world.rank() % 16));
    Round round = world.allReduce(Tensor.wrap(data), ReduceOp.SUM);
    float expected = round.contributors().stream().mapToInt(rank -> 1 << (rank % 16)).sum();
    assertThat(IntStream.range(0, length).filter(i -> data[i] != expected).count()).isZero();
    return round;
  }

  @ParameterizedTest
  @CsvSource({"0, 7", "2, 3000000"})
  void survivorsRedoTheRoundInsideTheSameCall(int victim, int length) throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 2, PATIENT)) {
      List<Integer> survivors =
          IntStream.range(0, 4).filter(rank -> rank != victim).boxed().toList();
      group.run(
          world -> {
            checkedSum(world, length);
            if (world.rank() == victim) {
              group.kill(world);
              return null;
            }
            assertThat(checkedSum(world, length).contributors()).isEqualTo(survivors);
            assertThat(world.view().members()).isEqualTo(survivors);
            assertThat(world.view().isLeader()).isEqualTo(world.rank() == survivors.get(0));
            assertThat(world.size()).isEqualTo(4);
            return null;
          });
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "topk:density=0.6", "dgc:momentum=0.9"})
  void survivorsAgreeWhenARankDiesMidSend(String spec) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      CompletableFuture<Communicator> victim = new CompletableFuture<>();
      List<List<String>> seen =
          group.run(
              world -> {
                GradientReducer reducer =
                    world.reducer("model", Layout.flat(500_000), Compression.parse(spec));
                List<String> results = new ArrayList<>();
                Runnable steps =
                    () -> {
                      for (int after = 0; after < 3; ) {
                        float[] gradient =
                            LocalGroup.gaussian(3L * results.size() + world.rank(), 500_000);
                        Round round = reducer.reduce(Tensor.wrap(gradient));
                        results.add(round.contributors() + " " + Arrays.hashCode(gradient));
                        after += round.contributors().size() < 3 ? 1 : 0;
                        if (world.rank() == 1) {
                          victim.complete(world);
                        }
                      }
                    };
                if (world.rank() == 1) {
                  victim.thenAcceptAsync(group::kill);
                  assertThatThrownBy(steps::run)
                      .isInstanceOfAny(GroupLostException.class, IllegalStateException.class);
                } else {
                  steps.run();
                }
                return results;
              });
      assertThat(seen.get(0)).isEqualTo(seen.get(2)).last().asString().startsWith("[0, 2]");
    }
  }

  @Test
  void brokenConnectionsCostNobodyTheirPlaceEvenWhereAnyLossIsAnError() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 3)) {
      group.run(
          world -> {
            for (int call = 0; call < 30; call++) {
              CompletableFuture<Void> cut =
                  CompletableFuture.runAsync(
                      () -> {
                        if (world.rank() == 1) {
                          group.cutConnections(world);
                        }
                      });
              assertThat(checkedSum(world, 400_000).contributors()).hasSize(3);
              cut.get();
            }
            assertThat(world.view().number()).isEqualTo(1);
            return null;
          });
    }
  }

  @Test
  @Tag("slow")
  void sixtyFourMembersFormReduceAndSurviveALoss() throws Exception {
    try (ElasticGroup group = new ElasticGroup(64, 63, PATIENT)) {
      List<Integer> counts =
          group.run(
              world -> {
                assertThat(checkedSum(world, 1000).contributors()).hasSize(64);
                if (world.rank() == 40) {
                  group.kill(world);
                  return 63;
                }
                return checkedSum(world, 1000).contributors().size();
              });
      assertThat(counts).containsOnly(63);
    }
  }

  @Test
  void belowTheMinimumTheSurvivorsWaitAndThenSayWhoIsMissing() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, Map.of("GRADWIRE_JOIN_TIMEOUT", "3s"))) {
      List<Throwable> failures =
          group.run(
              world -> {
                world.barrier();
                return world.rank() >= 2 ? null : catchThrowable(world::barrier);
              });
      assertThat(failures.subList(0, 2))
          .allSatisfy(
              failure ->
                  assertThat(failure)
                      .isInstanceOf(GroupLostException.class)
                      .hasMessageContainingAll(
                          "barrier round 1",
                          "2, 3] missing",
                          "GRADWIRE_MIN_MEMBERS is 3",
                          "nobody joined within 3s"));
    }
  }

  @Test
  void aBroadcastWhoseRootIsLostChangesNothingAndSparesTheGroup() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      group.run(
          world -> {
            if (world.rank() > 0) {
              float[] data = {world.rank()};
              assertThatThrownBy(() -> world.broadcast(Tensor.wrap(data), 0))
                  .isInstanceOf(IllegalStateException.class)
                  .hasMessageContaining("rank 0, was lost");
              assertThat(data).containsExactly(world.rank());
              world.broadcast(Tensor.wrap(data), 2);
              assertThat(data).containsExactly(2);
            }
            return null;
          });
    }
  }

  @Test
  void aLeaversResidualReachesTheOthersExactlyOnce() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      CountDownLatch left = new CountDownLatch(1);
      List<float[]> totals =
          group.run(
              world -> {
                GradientReducer reducer =
                    world.reducer(
                        "model", Layout.flat(4), Compression.parse("topk:density=0.25,bits=32"));
                float[] total = new float[4];
                for (int step = 0; step < 6; step++) {
                  float[] gradient =
                      step == 0 && world.rank() == 1 ? new float[] {24, 18, 12, 6} : new float[4];
                  int contributors = reducer.reduce(Tensor.wrap(gradient)).contributors().size();
                  IntStream.range(0, 4).forEach(i -> total[i] += contributors * gradient[i]);
                  if (world.rank() == 1) {
                    assertThat(world.leave(Duration.ofMinutes(1))).isTrue();
                    left.countDown();
                    assertThatThrownBy(world::barrier)
                        .isInstanceOf(IllegalStateException.class)
                        .hasMessageContaining("has left");
                    return total;
                  }
                  assertThat(left.await(1, TimeUnit.MINUTES)).isTrue();
                }
                return total;
              });
      assertThat(totals.get(0)).containsExactly(24, 18, 12, 6).containsExactly(totals.get(2));
    }
  }

  @Test
  void anotherThreadMayLeaveBetweenTwoOfTheTrainersCalls() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, PATIENT)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              Stream.generate(() -> checkedSum(world, 9))
                  .filter(round -> round.contributors().size() == 1)
                  .findFirst()
                  .orElseThrow();
              return null;
            }
            CompletableFuture<Boolean> left =
                CompletableFuture.supplyAsync(() -> world.leave(Duration.ofMinutes(1)));
            assertThatThrownBy(
                    () -> Stream.generate(() -> checkedSum(world, 9)).forEach(round -> {}))
                .hasMessage("this worker has left the group");
            assertThat(left.get()).isTrue();
            return null;
          });
    }
  }

  @Test
  void rankZerosCoordinatorServesOnAfterItHasClosed() throws Exception {
    CountDownLatch closed = new CountDownLatch(1);
    int port = RendezvousTest.freePort();
    List<List<Integer>> last =
        LocalGroup.onThreads(
            3,
            rank -> {
              try (Communicator world =
                  Communicator.builder()
                      .rank(rank)
                      .size(3)
                      .minMembers(1)
                      .master("127.0.0.1", port)
                      .build()) {
                world.barrier();
                if (rank == 0) {
                  return List.of();
                }
                assertThat(checkedSum(world, 1).contributors()).containsExactly(1, 2);
                assertThat(closed.await(1, TimeUnit.MINUTES)).isTrue();
                return rank == 1 ? List.of() : checkedSum(world, 1).contributors();
              } catch (InterruptedException e) {
                throw new CompletionException(e);
              } finally {
                closed.countDown();
              }
            });
    assertThat(last.get(2)).containsExactly(2);
    RendezvousTest.assertNoThreadIsLeft();
  }
}
