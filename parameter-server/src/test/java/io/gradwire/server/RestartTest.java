package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.MIXED;
import static io.gradwire.server.WorkerSteps.SUM;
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
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests servers that restart, with or without their state. */
class RestartTest {
  private static final Layout TWO = Layout.flat(2);

  @TempDir private Path folder;

  private static TensorOptions with(String mode, String rule, String pushes, String pulls) {
    return options(mode, rule).pushes(Compression.parse(pushes)).pulls(Compression.parse(pulls));
  }

  private static float[] step(List<ServerTensor> pair, TensorOptions options, int step) {
    if (options.consistency().equals("sync")) {
      return round(pair, step);
    }
    return round(List.of(pair.get(step % 3 % 2)), step);
  }

  /** Runs each tensor on servers that restart and on servers that never do, and compares them. */
  private void assertRestartsChangeNoBit(
      int servers, Layout layout, int steps, TensorOptions... all) {
    try (LoopbackCluster durable = LoopbackCluster.durable(servers, folder);
        LoopbackCluster steady = new LoopbackCluster(servers)) {
      List<List<ServerTensor>> pairs = new ArrayList<>();
      for (LoopbackCluster cluster : List.of(durable, steady)) {
        ServerClient client = cluster.client(0);
        for (int i = 0; i < all.length; i++) {
          boolean sync = all[i].consistency().equals("sync");
          TensorOptions options = all[i].workers(sync ? 2 : 1);
          pairs.add(
              List.of(
                  client.init("t" + i, layout, options),
                  (sync ? cluster.client(1) : client).init("t" + i, layout, options)));
        }
      }
      for (int step = 1; step <= steps; step++) {
        for (int i = 0; i < all.length; i++) {
          assertThat(step(pairs.get(i), all[i], step))
              .as("tensor %d in step %d", i, step)
              .isEqualTo(step(pairs.get(all.length + i), all[i], step));
        }
        if (step % (steps / 3) == 1) {
          durable.restart(step % servers);
        }
      }
      durable.restart(0);
      ServerClient reader = durable.client(2);
      for (int i = 0; i < all.length; i++) {
        assertThat(pull(reader.open("t" + i))).isEqualTo(pull(pairs.get(all.length + i).get(0)));
      }
    }
  }

  @Test
  void replayingTheLogRestoresEveryBit() {
    assertRestartsChangeNoBit(
        2,
        MIXED,
        9,
        with("sync", "mean", "dgc:momentum=0.9,warmup=6", "topk:warmup=6"),
        with("sync", "adam", "int4", "int8:rounding=stochastic"),
        with("sync", "sum", "none", "none"),
        with("async", "momentum", "topk", "sign"),
        with("async", "mean", "lz4", "fp16"));
  }

  /** A log is replaced once it has 1 MiB and four times its snapshot. */
  @Test
  void aSnapshotThatReplacedTheLogRestoresEveryBit() throws IOException {
    Layout layout = Layout.builder().add("W", 20_000).add("b", Layout.Kind.DENSE, 9).build();
    assertRestartsChangeNoBit(
        1,
        layout,
        21,
        with("sync", "mean", "none", "topk:bits=8,warmup=20"),
        with("async", "adam", "none", "int4:rounding=stochastic"),
        with("async", "mean", "none", "int8; W=topk"));
    try (Stream<Path> files = Files.list(folder.resolve("0"))) {
      assertThat(files.filter(file -> file.toString().endsWith(".log")))
          .hasSize(3)
          .allSatisfy(log -> assertThat(Files.size(log)).isLessThan(10 * 80_000));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"sync", "async"})
  void aPushWhoseReplyDiedWithTheServerIsNotAppliedAgain(String mode) throws Exception {
    try (LoopbackCluster cluster = LoopbackCluster.durable(1, folder);
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      ServerTensor tensor = cluster.client(proxy).init("t", TWO, options(mode, "sum"));
      push(tensor, 1, 1);
      proxy.down.holdAfter(0);
      CompletableFuture<Receipt> call = pushAsync(tensor, 10, 10);
      proxy.down.awaitHeld();
      proxy.setDead(true);
      cluster.restart(0);
      proxy.setDead(false);
      assertThat(call.join().contributors()).containsExactly(0);
      assertThat(call.join().version()).isEqualTo(2);
      assertThat(pull(tensor)).containsOnly(11);
    }
  }

  @Test
  void aRoundThatWasOpenGoesOnWithAllItsWorkers() {
    try (LoopbackCluster cluster = LoopbackCluster.durable(2, folder)) {
      List<ServerTensor> workers = cluster.workers(2, TWO, options("sync", "sum"));
      pushAll(workers, 1, 1);
      CompletableFuture<Receipt> first = pushAsync(workers.get(0), 10, 10);
      cluster.restart(0);
      cluster.restart(1);
      assertThat(push(workers.get(1), 100, 100).contributors()).containsExactly(0, 1);
      assertThat(first.join().version()).isEqualTo(2);
      assertThat(pull(workers.get(0))).containsOnly(112);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void oldAndNewClientsDetectAServerThatLostItsState(int lost) {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerTensor tensor = cluster.client(0).init("t", TWO, SUM);
      push(tensor, 1, 1);
      cluster.restart(lost);
      ServerClient fresh = cluster.client(1);
      for (ThrowingCallable call :
          List.<ThrowingCallable>of(() -> push(tensor, 1, 1), () -> fresh.init("t", TWO, SUM))) {
        assertThatThrownBy(call)
            .isInstanceOf(GroupLostException.class)
            .hasMessageContaining("a folder for its state");
      }
      fresh.delete("t");
      assertThat(pull(fresh.init("t", TWO, SUM))).containsOnly(0);
    }
  }

  @Test
  void clientsDetectAServerWithAnOlderState() throws IOException {
    try (LoopbackCluster cluster = LoopbackCluster.durable(1, folder)) {
      ServerTensor tensor = cluster.client(0).init("t", TWO, SUM);
      push(tensor, 1, 1);
      Path log = LoopbackCluster.file(folder.resolve("0"), ".log");
      byte[] older = Files.readAllBytes(log);
      push(tensor, 1, 1);
      cluster.server(0).close();
      Files.write(log, older);
      Files.delete(LoopbackCluster.file(folder.resolve("0"), ".acked"));
      cluster.restart(0);
      assertThatThrownBy(() -> pull(tensor))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining("from version 2 to 1");
    }
  }

  @Test
  void aStateBeyondTheLimitsIsRefusedAndKept() {
    try (LoopbackCluster cluster = LoopbackCluster.durable(1, folder)) {
      ServerClient client = cluster.client(0);
      client.init("a", TWO, SUM);
      ServerTensor tensor = client.init("b", TWO, SUM);
      push(tensor, 1, 1);
      cluster.server(0).close();
      Path state = folder.resolve("0");
      assertThatThrownBy(
              () -> ParameterServer.builder().state(state).maxBytes(2 << 20).start().close())
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContaining("--max-bytes");
      assertThatThrownBy(() -> ParameterServer.builder().state(state).maxTensors(1).start().close())
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContaining("--max-tensors");
      cluster.restart(0);
      assertThat(pull(tensor)).containsOnly(1);
    }
  }
}
