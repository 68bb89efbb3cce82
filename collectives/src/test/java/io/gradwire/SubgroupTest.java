package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Sub-groups of a world that is not elastic, under the coordinator in rank 0. */
class SubgroupTest {
  private static final List<Integer> BOTH = List.of(0, 1);

  /**
   * Sums 10^rank over the members, with their ranks in the world, so that the digits show who took
   * part.
   */
  static float memberSum(Communicator group, Communicator world) {
    float[] data = {(float) Math.pow(10, world.rank())};
    group.allReduce(Tensor.wrap(data), ReduceOp.SUM);
    return data[0];
  }

  @Test
  void ranksAreNumberedByTheirPlaceInTheListAtEveryDepth() {
    List<Integer> listed = List.of(3, 1, 2);
    LocalGroup.run(
        4,
        world -> {
          if (listed.contains(world.rank())) {
            Communicator group = world.group("outer", listed);
            assertThat(group.rank()).isEqualTo(listed.indexOf(world.rank()));
            assertThat(group.view().members()).containsExactly(0, 1, 2);
            float[] data = {world.rank()};
            group.broadcast(Tensor.wrap(data), 0);
            assertThat(data).containsExactly(3);
            if (group.rank() != 1) {
              assertThat(memberSum(group.group("inner", List.of(2, 0)), world)).isEqualTo(1100);
            }
          }
          return memberSum(world, world);
        });
  }

  @Test
  void rowsColumnsAndTheWorldAreOpenedAndUsedAtOnceOnSeveralThreads() {
    LocalGroup.run(
        4,
        world -> {
          int row = world.rank() / 2;
          int column = world.rank() % 2;
          return LocalGroup.onThreads(
              3,
              thread -> {
                Communicator group =
                    switch (thread) {
                      case 0 -> world.group("row" + row, List.of(2 * row, 2 * row + 1));
                      case 1 -> world.group("column" + column, List.of(column, column + 2));
                      default -> world;
                    };
                int expected =
                    List.of(row == 0 ? 11 : 1100, column == 0 ? 101 : 1010, 1111).get(thread);
                for (int round = 0; round < 20 + thread; round++) {
                  assertThat(memberSum(group, world)).isEqualTo(expected);
                }
                return thread;
              });
        });
  }

  @Test
  void aGroupWithFullWindowsDoesNotHoldUpAnother() {
    LocalGroup.run(
        2,
        world -> {
          Communicator busy = world.group("busy", BOTH);
          Communicator other = world.group("other", BOTH);
          Tensor large = Tensor.wrap(new float[6_000_000]);
          // Rank 1 reads none of rank 0's bytes until the other group is done.
          Future<Round> early =
              world.rank() == 0 ? onItsOwnThread(() -> busy.allReduce(large, ReduceOp.SUM)) : null;
          while (busy.bytesSent() < 1 << 20 && early != null) {
            Thread.yield();
          }
          for (int round = 0; round < 20; round++) {
            assertThat(memberSum(other, world)).isEqualTo(11);
          }
          return early == null ? busy.allReduce(large, ReduceOp.SUM) : early.get();
        });
  }

  private static <T> CompletableFuture<T> onItsOwnThread(Supplier<T> work) {
    return CompletableFuture.supplyAsync(work, task -> new Thread(task).start());
  }

  @Test
  void aReducerWorksOnAGroupWhoseBytesCountInItsParentsButNotItsSiblings() {
    List<float[]> results =
        LocalGroup.run(
            2,
            world -> {
              Communicator outer = world.group("outer", BOTH);
              Communicator inner = outer.group("inner", BOTH);
              Communicator idle = world.group("idle", BOTH);
              float[] gradient = LocalGroup.gaussian(world.rank(), 100_000);
              Round round =
                  inner
                      .reducer("model", Layout.flat(100_000), Compression.parse("topk:density=0.1"))
                      .reduce(Tensor.wrap(gradient));
              assertThat(round.bytesSent()).isGreaterThan(10_000);
              assertThat(List.of(round.bytesSent(), inner.bytesSent(), outer.bytesSent()))
                  .isSorted();
              assertThat(idle.bytesSent()).isLessThan(5_000);
              inner.barrier();
              assertThat(world.bytesSent()).isGreaterThan(round.bytesSent());
              return gradient;
            });
    assertThat(results.get(0)).isEqualTo(results.get(1));
  }

  @Test
  void aGroupOfOneSendsNothingSoEveryRankMayGiveItOneName() {
    for (int size = 1; size <= 2; size++) {
      LocalGroup.run(
          size,
          world -> {
            Communicator self = world.group("self", List.of(world.rank()));
            assertThat(memberSum(self.group("again", List.of(0)), world))
                .isEqualTo(world.rank() == 0 ? 1 : 10);
            assertThat(self.bytesSent()).isZero();
            return null;
          });
    }
  }

  @Test
  void badNamesAndListsAreRefusedAndHarmNothing() {
    LocalGroup.run(
        2,
        world -> {
          for (List<Integer> bad :
              List.of(
                  List.<Integer>of(),
                  List.of(0, 1, 1),
                  List.of(0, 1, 2),
                  List.of(-1, 0, 1),
                  Arrays.asList(0, 1, null),
                  List.of(1 - world.rank()))) {
            assertThatThrownBy(() -> world.group("g", bad))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContainingAll("\"g\"", bad.toString());
          }
          for (String bad : List.of("", "a/b", "a b", "x".repeat(65))) {
            assertThatThrownBy(() -> world.group(bad, BOTH))
                .isInstanceOf(IllegalArgumentException.class);
          }
          Communicator group = world.group("g", BOTH);
          assertThatThrownBy(() -> world.group("g", BOTH))
              .isInstanceOf(IllegalStateException.class)
              .hasMessageContaining("of that name open");
          return memberSum(group, world);
        });
  }

  @Test
  void differentListsFailOnEveryRankEvenOneThatComesLateAndTheNameStaysUsable() {
    List<Integer> all = List.of(0, 1, 2);
    CountDownLatch refused = new CountDownLatch(2);
    LocalGroup.run(
        3,
        world -> {
          if (world.rank() == 2) {
            refused.await();
          }
          assertThatThrownBy(() -> world.group("g", world.rank() == 1 ? List.of(2, 1, 0) : all))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll(
                  "group \"g\"", "rank 0 lists [0, 1, 2]", "rank 1 lists [2, 1, 0]");
          refused.countDown();
          world.barrier();
          assertThat(memberSum(world.group("g", all), world)).isEqualTo(111);
          return null;
        });
  }

  @Test
  void anotherListUnderARunningGroupsNameFailsAlone() {
    LocalGroup.run(
        3,
        world -> {
          Communicator group = world.rank() < 2 ? world.group("g", BOTH) : null;
          world.barrier();
          if (group == null) {
            assertThatThrownBy(() -> world.group("g", List.of(1, 2)))
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("rank 2 lists [1, 2]", "rank 0 lists [0, 1]");
          }
          world.barrier();
          return group == null ? 0 : memberSum(group, world);
        });
  }

  @Test
  void aMismatchInAGroupNamesItAndLeavesTheParentIntact() {
    LocalGroup.run(
        2,
        world -> {
          Communicator group = world.group("g", List.of(1, 0));
          assertThatThrownBy(
                  () -> group.allReduce(Tensor.wrap(new float[1 + world.rank()]), ReduceOp.SUM))
              .isInstanceOf(MismatchException.class)
              .hasMessageStartingWith("group \"g\" of ranks [1, 0]: ");
          assertThatThrownBy(group::barrier)
              .hasMessageStartingWith("group \"g\" of ranks [1, 0]: the group failed earlier");
          return memberSum(world, world);
        });
  }

  @Test
  void aTransferGoesByTheGroupsRanksAndItsFailureNamesTheGroup() {
    LocalGroup.run(
        2,
        world -> {
          Communicator group = world.group("g", List.of(1, 0));
          float[] data = {world.rank()};
          if (group.rank() == 0) {
            group.send(Tensor.wrap(data), 1);
            group.close();
          } else {
            group.receive(Tensor.wrap(data), 0);
            assertThatThrownBy(() -> group.receive(Tensor.wrap(new float[1]), 0))
                .isInstanceOf(GroupLostException.class)
                .hasMessageStartingWith("group \"g\" of ranks [1, 0]: ");
          }
          assertThat(data).containsExactly(1);
          return memberSum(world, world);
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"3", "1"})
  void closingFreesAGroupsThreadAndItsNameForANewGroup(String minimum) {
    Set<Thread> before = backgroundThreads();
    LocalGroup.run(
        3,
        Map.of("GRADWIRE_MIN_MEMBERS", minimum),
        world -> {
          for (int turn = 0; turn < 4; turn++) {
            try (Communicator group = world.group("g", List.of(0, 1, 2))) {
              assertThat(group.view().isJoining()).isFalse();
              Round round = group.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM);
              assertThat(round.number()).isZero();
              assertThat(round.contributors()).containsExactly(0, 1, 2);
            }
          }
          world.barrier();
          assertThat(backgroundThreads().stream().filter(thread -> !before.contains(thread)))
              .hasSize(3);
          return memberSum(world, world);
        });
  }

  private static Set<Thread> backgroundThreads() {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> thread.getName().equals("gradwire-protocol"))
        .collect(Collectors.toSet());
  }

  @Test
  void closingTheParentClosesItsGroupsAndEndsTheWaitForOneToForm() throws Exception {
    try (ElasticGroup job = new ElasticGroup(2, 2)) {
      CountDownLatch closed = new CountDownLatch(1);
      job.run(
          world -> {
            Communicator inner = world.group("outer", BOTH).group("inner", BOTH);
            if (world.rank() == 0) {
              Future<Communicator> lonely = onItsOwnThread(() -> world.group("lonely", BOTH));
              job.awaitSubgroups("outer", "outer/inner", "lonely");
              world.close();
              closed.countDown();
              assertThatThrownBy(lonely::get)
                  .hasMessageContainingAll("\"lonely\"", "its parent was closed");
              assertThatThrownBy(inner::barrier)
                  .isInstanceOf(IllegalStateException.class)
                  .hasMessageContainingAll("\"outer/inner\"", "closed");
              assertThatThrownBy(() -> world.group("late", BOTH))
                  .isInstanceOf(IllegalStateException.class);
            }
            closed.await();
            return null;
          });
      job.awaitSubgroups();
    }
  }

  @Test
  void aRankThatLeavesWithoutOpeningTheGroupFailsThoseWhoWaitForIt() {
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 0) {
            assertThatThrownBy(() -> world.group("g", BOTH))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("group \"g\"", "has lost rank 1 of the parent");
          }
          return null;
        });
  }

  @Test
  void rankZerosCoordinatorStaysForAGroupThatIsFormingWithoutIt() throws Exception {
    ChannelProvider channelProvider = ChannelProvider.memory();
    List<GroupCommunicator> worlds =
        LocalGroup.onThreads(
            3,
            rank ->
                GroupCommunicator.join(LocalGroup.settings(rank, 3, Map.of()), channelProvider));
    List<Integer> rest = List.of(1, 2);
    Future<GroupCommunicator> first = onItsOwnThread(() -> worlds.get(1).group("rest", rest));
    worlds.get(0).close();
    List<GroupCommunicator> groups = List.of(worlds.get(2).group("rest", rest), first.get());
    assertThat(LocalGroup.onThreads(2, i -> memberSum(groups.get(i), worlds.get(2 - i))))
        .containsOnly(110f);
    worlds.forEach(GroupCommunicator::close);
  }

  @Test
  void aGroupThatIsOpenedAfterRankZeroHasGoneSaysSo() {
    CountDownLatch gone = new CountDownLatch(1);
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 0) {
            world.close();
            gone.countDown();
          } else {
            gone.await();
            assertThatThrownBy(() -> world.group("g", List.of(1, 0)))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("the world's rank 0 (the coordinator", "barrier");
          }
          return null;
        });
  }
}
