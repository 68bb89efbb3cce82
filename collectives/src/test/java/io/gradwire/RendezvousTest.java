package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Tensor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Forming groups on real sockets. */
class RendezvousTest {
  private final int port = freePort();

  static int freePort() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Communicator.Builder rank(int rank, int size) {
    return Communicator.builder()
        .rank(rank)
        .size(size)
        .master("127.0.0.1", port)
        .callTimeout(Duration.ofMinutes(1));
  }

  private static float countMembers(Communicator.Builder builder) {
    try (Communicator world = builder.build()) {
      float[] count = {1};
      world.allReduce(Tensor.wrap(count), ReduceOp.SUM);
      return count[0];
    }
  }

  @Test
  void theCoordinatorMayStartLast() throws Exception {
    CompletableFuture<List<Float>> others;
    try (ServerSocket notYet = new ServerSocket(port, 50, InetAddress.getLoopbackAddress())) {
      others =
          CompletableFuture.supplyAsync(
              () -> LocalGroup.onThreads(2, i -> countMembers(rank(i + 1, 3))),
              task -> new Thread(task).start());
      // Their first attempts fail.
      notYet.accept().close();
      notYet.accept().close();
    }
    assertThat(countMembers(rank(0, 3))).isEqualTo(3);
    assertThat(others.get()).containsExactly(3f, 3f);
  }

  @Test
  void groupsFormOneAfterAnotherOnOnePortAndLeaveNoThread() throws Exception {
    List<Double> sums =
        LocalGroup.onThreads(
            3, i -> IntStream.range(0, 10).mapToDouble(again -> countMembers(rank(i, 3))).sum());

    assertThat(sums).containsOnly(30.0);
    assertNoThreadIsLeft();
  }

  static void assertNoThreadIsLeft() throws InterruptedException {
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().startsWith("gradwire")) {
        thread.join(10_000);
        assertThat(thread.isAlive()).as(thread.getName()).isFalse();
      }
    }
  }

  @Test
  void twoOfThreeRanksBothNameTheAbsentOne() {
    List<Throwable> failures =
        LocalGroup.onThreads(
            2,
            i ->
                catchThrowable(
                    rank(2 * i, 3).joinTimeout(Duration.ofSeconds(i == 0 ? 3 : 60))::build));

    assertThat(failures)
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .isInstanceOf(GroupLostException.class)
                    .hasMessageContaining("rank 1 has not joined"));
  }

  @Test
  void anAbsentCoordinatorIsNamed() {
    assertThatThrownBy(rank(1, 2).joinTimeout(Duration.ofMillis(300))::build)
        .isInstanceOf(GroupLostException.class)
        .hasMessageContainingAll("rank 0", ":" + port, "MASTER_PORT");
  }

  @Test
  void differentWorldSizesFailBothRanks() {
    assertThat(LocalGroup.onThreads(2, i -> catchThrowable(rank(i, 2 + i)::build)))
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .isInstanceOf(MismatchException.class)
                    .hasMessageContaining("WORLD_SIZE 3 but rank 0 has 2"));
  }

  @Test
  void differentJobsFailBothRanks() {
    assertThat(LocalGroup.onThreads(2, i -> catchThrowable(rank(i, 2).job("job" + i)::build)))
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .isInstanceOf(MismatchException.class)
                    .hasMessageContainingAll("job0", "job1"));
  }

  @Test
  void aLateDuplicateRankOrAForeignWorkerIsRefusedAndTheGroupGoesOn() {
    LocalGroup.onThreads(
        2,
        i -> {
          try (Communicator world = rank(i, 2).build()) {
            if (i == 1) {
              assertThatThrownBy(rank(1, 2)::build)
                  .isInstanceOf(MismatchException.class)
                  .hasMessageContaining("its own RANK");
              assertThatThrownBy(rank(1, 2).job("other")::build)
                  .isInstanceOf(MismatchException.class);
            }
            assertThat(world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).contributors())
                .containsExactly(0, 1);
            assertThat(world.view().isLeader()).isEqualTo(i == 0);
          }
          return null;
        });
  }

  @Test
  void aTakenPortIsAQuickError() throws Exception {
    try (ServerSocket holder = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
      assertThatThrownBy(rank(0, 2)::build)
          .isInstanceOf(UncheckedIOException.class)
          .hasMessageContainingAll(":" + port, "choose another MASTER_PORT");
    }
  }

  @Test
  void beyondLoopbackAWorkerWithNoSecretRefusesToStart() {
    assertThatThrownBy(rank(0, 2).bind("0.0.0.0")::build)
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContainingAll("GRADWIRE_SECRET", "GRADWIRE_INSECURE=true");
  }

  @Test
  void aWorldOfOneNeedsNoAddress() {
    assertThat(countMembers(Communicator.builder().size(1))).isEqualTo(1);
  }
}
