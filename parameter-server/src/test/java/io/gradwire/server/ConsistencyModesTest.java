package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.MIXED;
import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.pushAll;
import static io.gradwire.server.WorkerSteps.pushAsync;
import static io.gradwire.server.WorkerSteps.round;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests which workers wait for which under sync, ssp and async. */
class ConsistencyModesTest {
  private static final Layout TWO = Layout.flat(2);

  @ParameterizedTest
  @ValueSource(ints = {1, 3})
  void aWorkerIsHeldAtTheBoundUntilTheSlowestPushes(int bound) {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(2, TWO, options("ssp:" + bound, "sum"));
      ServerTensor reader = cluster.client(2).open("model");
      pushAll(workers, 0, 0);
      List<CompletableFuture<Receipt>> calls =
          IntStream.range(0, bound + 2).mapToObj(i -> pushAsync(workers.get(0), 1, 1)).toList();
      for (int slow = 0; slow < 3; slow++) {
        float applied = bound + slow;
        while (!Arrays.equals(pull(reader), filled(2, applied))) {
          assertThat(pull(reader)[0]).isLessThanOrEqualTo(applied);
        }
        assertThat(pull(reader)).containsExactly(applied, applied);
        assertThat(calls.get(bound + slow - 1)).isNotDone();
        assertThat(push(workers.get(1), 0, 0).lead()).isLessThanOrEqualTo(1);
        assertThat(calls.get(bound + slow - 1).join().lead()).isEqualTo(bound);
      }
    }
  }

  /** Each worker counts its pushes in its own element, so every pull shows the leads. */
  @ParameterizedTest
  @CsvSource({"sync,0", "ssp:1,1", "ssp:4,4"})
  void noPullEverShowsALeadBeyondTheBound(String mode, int bound) {
    int steps = 60;
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      List<ServerTensor> workers = cluster.workers(3, Layout.flat(3), options(mode, "sum"));
      List<float[]> seen = new ArrayList<>();
      List<CompletableFuture<Receipt>> calls = new ArrayList<>();
      for (int rank = 0; rank < 3; rank++) {
        float[] own = new float[3];
        own[rank] = 1;
        for (int step = 0; step < steps; step++) {
          float[] out = new float[3];
          seen.add(out);
          calls.add(workers.get(rank).pushPullAsync(Tensor.wrap(own), 1, Tensor.wrap(out)));
        }
      }
      calls.forEach(call -> assertThat(call.join().lead()).isBetween(0, bound));
      for (float[] counts : seen) {
        Arrays.sort(counts);
        assertThat(counts[2] - counts[0]).isLessThanOrEqualTo(bound);
      }
      assertThat(pull(workers.get(0))).containsOnly(steps);
    }
  }

  @Test
  void underAsyncNobodyWaits() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(2, TWO, SUM);
      pushAll(workers, 1, 1);
      for (int step = 1; step <= 50; step++) {
        assertThat(push(workers.get(0), 1, 1).lead()).isEqualTo(step);
      }
      assertThat(pull(workers.get(1))).containsExactly(52, 52);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"sync", "ssp:1"})
  void neitherAReaderNorAWorkerThatHasClosedHoldsTheOthersUp(String mode) {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(2, TWO, options(mode, "sum"));
      ServerTensor reader = cluster.client(2).open("model");
      pushAll(workers, 1, 2);
      assertThat(pull(reader)).containsExactly(2, 4);
      CompletableFuture<Receipt> waiting = pushAsync(workers.get(0), 1, 2);
      workers.get(1).close();
      assertThat(waiting.join().contributors()).containsExactly(0);
      push(workers.get(0), 1, 2);
      assertThat(pull(reader)).containsExactly(4, 8);
    }
  }

  @Test
  void aLateWorkerJoinsTheRoundsAndGetsTheSameBits() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      TensorOptions options = options("sync", "momentum").pushes(Compression.parse("int8"));
      ServerTensor early = cluster.workers(1, MIXED, options).get(0);
      round(List.of(early), 0);
      ServerTensor late = cluster.client(1).open("model");
      Tensor update = Tensor.wrap(gradient(1, 0, MIXED));
      float[] theirs = new float[(int) MIXED.length()];
      float[] ours = theirs.clone();
      CompletableFuture<Receipt> joining = late.pushPullAsync(update, 1, Tensor.wrap(theirs));
      Receipt receipt;
      do {
        receipt = early.pushPull(update, 1, Tensor.wrap(ours));
      } while (receipt.contributors().size() == 1);
      assertThat(receipt.joined()).containsExactly(1);
      assertThat(joining.join().version()).isEqualTo(receipt.version());
      assertThat(theirs).isEqualTo(ours);
      round(List.of(early, late), 2);
    }
  }

  @Test
  void aCallThatRunsOutOfTimeSaysWhomItWaitedFor() {
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerClient hasty = cluster.client(client -> client.callTimeout(Duration.ofMillis(1500)));
      TensorOptions two = TensorOptions.defaults().workers(2);
      ServerTensor tensor = hasty.init("t", TWO, two);
      CompletableFuture<Receipt> alone = pushAsync(hasty.init("alone", TWO, two), 1, 1);
      pushAll(List.of(tensor, cluster.client(5).init("t", TWO, two)), 1, 1);
      for (int call = 0; call < 2; call++) {
        assertThatThrownBy(() -> push(tensor, 1, 1))
            .isInstanceOf(GroupLostException.class)
            .hasMessageContainingAll(
                "push \"t\"", cluster.address(0), "waits for rank 5", "GRADWIRE_CALL_TIMEOUT");
      }
      assertThatThrownBy(alone::join)
          .hasMessageContaining("waits for 2 workers, and has only rank 0");
    }
  }
}
