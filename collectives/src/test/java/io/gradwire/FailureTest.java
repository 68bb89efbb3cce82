package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class FailureTest {
  private static Round reduce(
      Communicator world, String name, Layout layout, String spec, Tensor tensor) {
    return world.reducer(name, layout, Compression.parse(spec)).reduce(tensor);
  }

  /** One rank's call, which differs from the other ranks' if {@code odd} is true. */
  private interface MismatchedCall {
    void call(Communicator world, boolean deviant, Tensor tensor);
  }

  private static Arguments difference(String usual, String deviant, MismatchedCall mismatchedCall) {
    return Arguments.of(usual, deviant, mismatchedCall);
  }

  static Stream<Arguments> differences() {
    int n = 200_000;
    Layout flat = Layout.flat(n);
    return Stream.of(
        difference(
            "200000 FLOAT32",
            "5 FLOAT32",
            (world, deviant, t) -> world.allReduce(deviant ? t.slice(0, 5) : t, ReduceOp.SUM)),
        difference(
            "FLOAT32",
            "FLOAT16",
            (world, deviant, t) ->
                world.allReduce(
                    deviant
                        ? Tensor.wrap(
                            ByteBuffer.allocate(2 * n).order(ByteOrder.LITTLE_ENDIAN),
                            DataType.FLOAT16)
                        : t,
                    ReduceOp.SUM)),
        difference(
            "SUM",
            "MAX",
            (world, deviant, t) -> world.allReduce(t, deviant ? ReduceOp.MAX : ReduceOp.SUM)),
        difference("root 0", "root 1", (world, deviant, t) -> world.broadcast(t, deviant ? 1 : 0)),
        difference(
            "the call allReduce",
            "the call barrier",
            (world, deviant, t) -> {
              if (deviant) {
                world.barrier();
              } else {
                world.allReduce(t, ReduceOp.SUM);
              }
            }),
        difference(
            "\"critic\"",
            "\"actor\"",
            (world, deviant, t) -> reduce(world, deviant ? "actor" : "critic", flat, "none", t)),
        difference(
            "density=0.01",
            "compression none",
            (world, deviant, t) -> reduce(world, "m", flat, deviant ? "none" : "topk", t)),
        difference(
            "\"w\" [2, 100000]",
            "\"w\" [100000, 2]",
            (world, deviant, t) ->
                reduce(
                    world,
                    "m",
                    Layout.builder().add("w", deviant ? n / 2 : 2, deviant ? 2 : n / 2).build(),
                    "topk",
                    t)),
        difference(
            "no more parts",
            "\"extra\"",
            (world, deviant, t) ->
                reduce(
                    world,
                    "m",
                    deviant ? Layout.builder().add("flat", n).add("extra", 0).build() : flat,
                    "none",
                    t)));
  }

  @ParameterizedTest(name = "{0} against {1}")
  @MethodSource("differences")
  void aMismatchFailsEveryRankNamingBothSidesAndChangesNoTensor(
      String usual, String deviant, MismatchedCall mismatchedCall) {
    LocalGroup.run(
        4,
        world -> {
          float[] data = LocalGroup.gaussian(world.rank(), 200_000);
          assertThatThrownBy(() -> mismatchedCall.call(world, world.rank() == 2, Tensor.wrap(data)))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll(usual, deviant, "rank 2");
          assertThat(Arrays.mismatch(data, LocalGroup.gaussian(world.rank(), 200_000)))
              .isEqualTo(-1);
          assertThatThrownBy(world::barrier)
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("failed earlier");
          return null;
        });
  }

  @Test
  void aRankThatCallsAfterTheOthersHaveFailedLearnsOfTheMismatchToo() {
    CountDownLatch failed = new CountDownLatch(2);
    LocalGroup.run(
        3,
        world -> {
          if (world.rank() == 2) {
            assertThat(failed.await(1, TimeUnit.MINUTES)).isTrue();
          }
          assertThatThrownBy(
                  () -> world.allReduce(Tensor.wrap(new float[1 + world.rank() % 2]), ReduceOp.SUM))
              .isInstanceOf(MismatchException.class);
          failed.countDown();
          return null;
        });
  }

  @Test
  void aPeerThatClosesEarlyIsNamedByEveryone() {
    LocalGroup.run(
        4,
        world -> {
          world.barrier();
          if (world.rank() != 2) {
            assertThatThrownBy(
                    () -> world.allReduce(Tensor.wrap(new float[3_000_000]), ReduceOp.SUM))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContaining("allReduce round 1")
                .hasMessageMatching(".*rank 2 \\(127.0.0.1:\\d+\\) closed its connection; [^;]*")
                .hasMessageContaining("set GRADWIRE_MIN_MEMBERS");
          }
          return null;
        });
  }

  @Test
  void aCallEndsAtItsDeadlineAndSaysWhoIsMissing() {
    CountDownLatch timedOut = new CountDownLatch(1);
    LocalGroup.run(
        2,
        Map.of("GRADWIRE_CALL_TIMEOUT", "300ms", "GRADWIRE_JOIN_TIMEOUT", "1m"),
        world -> {
          if (world.rank() == 1) {
            assertThat(timedOut.await(1, TimeUnit.MINUTES)).isTrue();
          }
          Throwable failure =
              catchThrowable(
                  () -> world.allReduce(Tensor.wrap(new float[9_000_000]), ReduceOp.SUM));
          timedOut.countDown();
          assertThat(failure)
              .isInstanceOf(GroupLostException.class)
              .hasMessageContainingAll("300ms", "GRADWIRE_CALL_TIMEOUT");
          if (world.rank() == 0) {
            assertThat(failure)
                .hasMessageMatching(
                    ".*rank 1 \\S+ has reached no round and has not made this call.*");
          }
          return null;
        });
  }

  @Test
  void aTimeoutSaysWhichRoundEachMemberHasReached() {
    CountDownLatch timedOut = new CountDownLatch(1);
    LocalGroup.run(
        3,
        Map.of("GRADWIRE_CALL_TIMEOUT", "2s", "GRADWIRE_JOIN_TIMEOUT", "1m"),
        world -> {
          world.barrier();
          if (world.rank() == 2) {
            return timedOut.await(1, TimeUnit.MINUTES);
          }
          assertThatThrownBy(world::barrier)
              .hasMessageMatching(
                  ".*no result after 2s: rank [01] \\S+ has reached round 1; rank 2 \\S+ has"
                      + " reached round 0 and has not made this call, so all its bytes are"
                      + " missing.*");
          timedOut.countDown();
          return null;
        });
  }

  @Test
  void aPeerThatComputesForLongerThanThePeerTimeoutIsNotDead() {
    LocalGroup.run(
        2,
        Map.of("GRADWIRE_PEER_TIMEOUT", "500ms"),
        world -> {
          // The pause is what is being tested.
          Thread.sleep(1500L * world.rank());
          assertThat(world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).contributors())
              .hasSize(2);
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"interrupted", "closed"})
  void anotherThreadCanEndABlockedCallButNotJoinIt(String how) {
    CountDownLatch ended = new CountDownLatch(1);
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 1) {
            assertThat(ended.await(1, TimeUnit.MINUTES)).isTrue();
            return null;
          }
          CompletableFuture<String> outcome = new CompletableFuture<>();
          Thread caller =
              new Thread(
                  () ->
                      outcome.complete(
                          catchThrowable(world::barrier) + " " + Thread.interrupted()));
          caller.start();
          while (caller.getState() != Thread.State.TIMED_WAITING) {
            Thread.yield();
          }
          assertThatThrownBy(world::barrier)
              .isInstanceOf(IllegalStateException.class)
              .hasMessageContaining("another thread");
          if (how.equals("closed")) {
            world.close();
          } else {
            caller.interrupt();
          }
          assertThat(outcome.get())
              .contains("GroupLostException", "was " + how)
              .endsWith(" " + how.equals("interrupted"));
          ended.countDown();
          return null;
        });
  }
}
