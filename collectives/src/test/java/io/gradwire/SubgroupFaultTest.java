package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

/** Sub-groups of an elastic world. */
class SubgroupFaultTest {
  private static final List<Integer> HIGH = List.of(3, 2);

  private static Communicator half(Communicator world) {
    return world.rank() < 2 ? world.group("low", List.of(0, 1)) : world.group("high", HIGH);
  }

  /** One step of a group: a join point, and then {@link SubgroupTest#memberSum}. */
  private static float memberSum(Communicator group, Communicator world) {
    group.joinPoint();
    return SubgroupTest.memberSum(group, world);
  }

  /** Repeats {@link #memberSum} until it gives the wanted value, through any eviction. */
  private static void awaitMemberSum(Communicator group, Communicator world, float wanted) {
    while (true) {
      try {
        if (memberSum(group, world) == wanted) {
          return;
        }
      } catch (NotJoinedException evicted) {
        // A worker can finish a join point from messages that were sent before its eviction.
      }
    }
  }

  @Test
  void aLossLeavesAnotherGroupUntouchedAndARestartedWorkerJoinsItsOwn() throws Exception {
    try (ElasticGroup job = new ElasticGroup(4, 3)) {
      CompletableFuture<Future<Integer>> restarted = new CompletableFuture<>();
      LocalGroup.Work<Integer> again =
          world -> {
            Communicator half = half(world);
            assertThat(world.view().isJoining()).isTrue();
            assertThat(half.view().isJoining()).isTrue();
            awaitMemberSum(half, world, 1100);
            awaitMemberSum(world, world, 1111);
            return half.view().number();
          };
      List<Integer> views =
          job.run(
              world -> {
                Communicator half = half(world);
                world.barrier();
                if (world.rank() == 3) {
                  memberSum(half, world);
                  job.kill(world);
                  return 0;
                }
                awaitMemberSum(half, world, world.rank() < 2 ? 11 : 100);
                assertThat(memberSum(world, world)).isEqualTo(111);
                if (world.rank() == 2) {
                  restarted.complete(job.start(3, again));
                  awaitMemberSum(half, world, 1100);
                }
                awaitMemberSum(world, world, 1111);
                if (world.rank() < 2) {
                  memberSum(half, world);
                }
                return half.view().number();
              });
      assertThat(views).containsExactly(1, 1, 3, 0);
      assertThat(restarted.get().get()).isEqualTo(3);
      job.awaitSubgroups();
    }
  }

  /** The joiner comes to the sub-group's reducer only after the member has had time to pass it. */
  @Test
  void aGroupWaitsAtItsNextJoinPointForAWorkerThatHasJoinedTheWorld() throws Exception {
    try (ElasticGroup job = new ElasticGroup(2, 1)) {
      CompletableFuture<Future<Round>> membersRound = new CompletableFuture<>();
      LocalGroup.Work<Round> program =
          world -> {
            GradientReducer reducer =
                world
                    .group("g", List.of(1, 0))
                    .reducer("model", Layout.flat(1), Compression.parse("none"));
            JoiningTest.untilJoined(world::joinPoint);
            if (world.rank() == 1) {
              assertThat(membersRound.get()).failsWithin(Duration.ofMillis(200));
            }
            CompletableFuture<Round> round = reducer.reduceAsync(Tensor.wrap(new float[1]), 0);
            membersRound.complete(round);
            return round.get();
          };
      List<Round> rounds =
          job.run(
              world -> {
                if (world.rank() == 0) {
                  return program.run(world);
                }
                world.group("g", List.of(1, 0));
                world.close();
                return job.start(1, program).get();
              });
      assertThat(rounds).allSatisfy(round -> assertThat(round.joined()).containsExactly(0));
    }
  }

  @Test
  void aWorkerThatLeavesOneGroupStaysInTheWorldAndCanComeBack() throws Exception {
    try (ElasticGroup job = new ElasticGroup(3, 2)) {
      List<Integer> all = List.of(2, 1, 0);
      job.run(
          world -> {
            Communicator group = world.group("g", all);
            if (world.rank() == 1) {
              assertThat(group.leave(Duration.ofMinutes(1))).isTrue();
              group.close();
            } else {
              assertThat(memberSum(group, world)).isEqualTo(101);
            }
            assertThat(memberSum(world, world)).isEqualTo(111);
            awaitMemberSum(world.rank() == 1 ? world.group("g", all) : group, world, 111);
            assertThat(world.view().number()).isEqualTo(1);
            return null;
          });
    }
  }

  @Test
  void anEvictedWorkerRejoinsEachGroupAtItsNextJoinPointThere() throws Exception {
    try (ElasticGroup job = new ElasticGroup(3, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "1s"))) {
      CountDownLatch evicted = new CountDownLatch(2);
      job.run(
          world -> {
            Communicator group = world.group("g", List.of(2, 1, 0));
            world.barrier();
            if (world.rank() == 2) {
              job.setDisconnected(world, true);
              evicted.await();
              job.setDisconnected(world, false);
            } else {
              awaitMemberSum(group, world, 11);
              awaitMemberSum(world, world, 11);
              evicted.countDown();
            }
            awaitMemberSum(group, world, 111);
            awaitMemberSum(world, world, 111);
            return null;
          });
    }
  }

  @Test
  void leavingTheWorldHandsOverTheResidualsOfItsGroupsFirst() throws Exception {
    try (ElasticGroup job = new ElasticGroup(2, 1)) {
      job.run(
          world -> {
            GradientReducer reducer =
                world
                    .group("g", List.of(0, 1))
                    .reducer(
                        "model",
                        Layout.flat(1000),
                        Compression.parse("topk:density=0.001,bits=32"));
            float[] gradient = new float[1000];
            gradient[0] = 9;
            gradient[1] = 4 * world.rank();
            reducer.reduce(Tensor.wrap(gradient));
            if (world.rank() == 1) {
              assertThat(world.leave(Duration.ofMinutes(1))).isTrue();
              return null;
            }
            while (gradient[1] == 0) {
              Arrays.fill(gradient, 0);
              reducer.reduce(Tensor.wrap(gradient));
            }
            assertThat(gradient[1]).isEqualTo(4);
            return null;
          });
    }
  }

  @Test
  void aGroupDoesNotWaitForARankThatTheWorldHasLost() throws Exception {
    try (ElasticGroup job =
        new ElasticGroup(
            3, 2, Map.of("GRADWIRE_CALL_TIMEOUT", "1h", "GRADWIRE_JOIN_TIMEOUT", "1h"))) {
      job.run(
          world -> {
            if (world.rank() == 0) {
              job.kill(world);
            } else {
              assertThat(world.group("g", List.of(0, 2, 1)).view().members()).containsExactly(1, 2);
            }
            return null;
          });
    }
  }

  @Test
  void rankZerosCoordinatorServesAGroupThatLosesAMemberAfterRankZeroHasClosed() throws Exception {
    ChannelProvider channelProvider = ChannelProvider.memory();
    Map<String, String> elastic = Map.of("GRADWIRE_MIN_MEMBERS", "1");
    List<GroupCommunicator> worlds =
        LocalGroup.onThreads(
            3,
            rank -> GroupCommunicator.join(LocalGroup.settings(rank, 3, elastic), channelProvider));
    LocalGroup.onThreads(
        3,
        rank -> {
          try (Communicator world = worlds.get(rank)) {
            if (rank > 0) {
              Communicator rest = world.group("rest", List.of(1, 2));
              awaitMemberSum(world, world, 110);
              if (rank == 1) {
                assertThat(memberSum(rest, world)).isEqualTo(10);
              }
            }
          }
          return rank;
        });
  }
}
