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
import static io.gradwire.server.WorkerSteps.toFloats;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the lifecycle of clients, tensors and calls. */
class CallsTest {
  private static final Layout TWO = Layout.flat(2);
  private static final TensorOptions NEVER_STARTS = TensorOptions.defaults().workers(2);

  @Test
  void asynchronousCallsRunInOrderWhileAnotherTensorWaits() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerClient client = cluster.client(0);
      CompletableFuture<Receipt> waiting = pushAsync(client.init("other", TWO, NEVER_STARTS), 1, 1);
      ServerTensor tensor = client.init("t", TWO, options("async", "sgd:rate=1"));
      float[] between = new float[2];
      pushAsync(tensor, 1, 2);
      CompletableFuture<Long> version = tensor.pullAsync(Tensor.wrap(between));
      tensor.setRate(10);
      CompletableFuture<float[]> chained =
          pushAsync(tensor, 1, 2).thenApplyAsync(unused -> pull(tensor), Runnable::run);
      assertThat(pull(tensor)).containsExactly(-11, -22);
      assertThat(version.join()).isEqualTo(1);
      assertThat(between).containsExactly(-1, -2);
      assertThat(chained.join()).containsExactly(-11, -22);
      assertThat(waiting).isNotDone();
    }
  }

  /** Splits the values over arrays and buffers of odd lengths. */
  private static Tensor scattered(DataType type, float[] values) {
    List<Tensor> pieces = new ArrayList<>();
    for (int at = 0, size = 1; at < values.length; at += size, size = 3 * size + 2) {
      int count = Math.min(size, values.length - at);
      ByteBuffer bytes =
          pieces.size() % 3 == 0
              ? ByteBuffer.allocate(count * type.bytes())
              : ByteBuffer.allocateDirect(count * type.bytes());
      pieces.add(
          type == DataType.FLOAT32 && pieces.size() % 2 == 0
              ? Tensor.wrap(new float[count + 3], 2, count)
              : Tensor.wrap(bytes.order(ByteOrder.LITTLE_ENDIAN), type));
    }
    Tensor tensor = Tensor.concat(pieces);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  @ParameterizedTest
  @CsvSource({
    "FLOAT32,none",
    "FLOAT32,int4",
    "FLOAT16,none",
    "FLOAT16,int8",
    "BFLOAT16,lz4",
    "BFLOAT16,topk:density=0.1"
  })
  void aTensorOfManySegmentsAndAnyTypeActsLikeOneArray(DataType type, String codec) {
    TensorOptions options = options("sync", "sgd:rate=0.5").pushes(Compression.parse(codec));
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerClient client = cluster.client(0);
      Tensor start = scattered(type, gradient(9, 0, MIXED));
      ServerTensor tensor = client.init("pieces", MIXED, start, options);
      ServerTensor twin = client.init("array", MIXED, Tensor.wrap(toFloats(start)), options);
      for (int step = 0; step < 3; step++) {
        Tensor values = scattered(type, gradient(step, 0, MIXED));
        push(twin, toFloats(values));
        tensor.pushPull(values, 1, values);
        assertThat(pull(tensor)).isEqualTo(pull(twin));
        assertThat(toFloats(values)).isEqualTo(toFloats(scattered(type, pull(twin))));
      }
    }
  }

  @Test
  void openingByNameFetchesALayoutThatTakesSeveralMessages() {
    Layout.Builder parts = Layout.builder();
    for (int part = 0; part < 3000; part++) {
      parts.add("p".repeat(100) + part, 1);
    }
    Layout layout = parts.build();
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      cluster.client(0).init("t", layout, SUM);
      assertThat(cluster.client(1).open("t").layout()).isEqualTo(layout);
    }
  }

  @Test
  void concurrentInitsUseOneClientsValuesOnEveryServer() {
    ExecutorService threads = Executors.newCachedThreadPool();
    try (LoopbackCluster cluster = new LoopbackCluster(3)) {
      List<ServerClient> clients = IntStream.range(0, 4).mapToObj(cluster::client).toList();
      for (int trial = 0; trial < 5; trial++) {
        String name = "t" + trial;
        List<CompletableFuture<float[]>> calls = new ArrayList<>();
        for (ServerClient client : clients) {
          Tensor own = Tensor.wrap(filled(3000, calls.size() + 1));
          calls.add(
              CompletableFuture.supplyAsync(
                  () -> pull(client.init(name, Layout.flat(3000), own, SUM)), threads));
        }
        float taken = calls.get(0).join()[0];
        assertThat(taken).isBetween(1f, 4f);
        calls.forEach(call -> assertThat(call.join()).isEqualTo(filled(3000, taken)));
      }
    } finally {
      threads.shutdown();
    }
  }

  @Test
  void deletingATensorFailsItsCallsAndFreesItsNameAndFiles(@TempDir Path folder) {
    try (LoopbackCluster cluster = LoopbackCluster.durable(2, folder)) {
      ServerClient client = cluster.client(0);
      String name = "../größe/\\:*";
      ServerTensor kept = client.init("kept", MIXED, SUM);
      ServerTensor idle = client.init(name, TWO, NEVER_STARTS);
      CompletableFuture<Receipt> waiting = pushAsync(client.init(name, TWO, NEVER_STARTS), 1, 1);
      cluster.client(1).delete(name);
      client.delete(name);
      assertThatThrownBy(waiting::join)
          .hasCauseInstanceOf(GroupLostException.class)
          .hasMessageContaining("deleted");
      assertThatThrownBy(() -> pull(idle))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining("deleted");
      assertThat(folder.resolve("1").toFile().list((in, file) -> file.startsWith("tensor")))
          .hasSize(3);
      cluster.restart(0);
      assertThatThrownBy(() -> client.open(name))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContaining("no such tensor");
      assertThat(push(client.init(name, Layout.flat(3), SUM), 1, 2, 3).version()).isEqualTo(1);
      assertThat(client.open("kept").layout()).isEqualTo(kept.layout());
    }
  }

  @Test
  void anInterruptEndsACallAndTheOthersGoOnWithoutItsWorker() throws Exception {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(2, TWO, TensorOptions.defaults());
      pushAll(workers, 1, 1);
      CompletableFuture<Throwable> thrown = new CompletableFuture<>();
      Thread caller =
          new Thread(
              () -> {
                Throwable failure = catchThrowable(() -> push(workers.get(0), 1, 1));
                thrown.complete(Thread.currentThread().isInterrupted() ? failure : null);
              });
      caller.start();
      while (caller.getState() != Thread.State.WAITING) {
        pull(workers.get(1));
      }
      caller.interrupt();
      assertThat(thrown.get())
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining("interrupted");
      assertThatThrownBy(() -> pull(workers.get(0))).hasMessageContaining("interrupted");
      push(workers.get(1), 1, 1);
      assertThat(push(workers.get(1), 5, 5).contributors()).containsExactly(1);
    }
  }

  private static Set<Thread> threadsBesides(Set<Thread> before) {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> thread.getName().startsWith("gradwire") && !before.contains(thread))
        .collect(Collectors.toSet());
  }

  @Test
  void closingEndsCallsAndFreesThreadsAndThePortEvenAfterAnInterrupt(@TempDir Path folder)
      throws Exception {
    Set<Thread> before = threadsBesides(Set.of());
    LoopbackCluster cluster = LoopbackCluster.durable(1, folder);
    ServerClient client = cluster.client(0);
    ServerTensor interrupted =
        client.init("large", Layout.flat(1 << 20), SUM.pushes(Compression.parse("int8")));
    pushAsync(interrupted, filled(1 << 20, 1)).join();
    ServerTensor tensor = client.init("t", TWO, NEVER_STARTS);
    List<CompletableFuture<Receipt>> calls =
        List.of(pushAsync(tensor, 1, 1), pushAsync(tensor, 1, 1));
    Thread.currentThread().interrupt();
    assertThatThrownBy(() -> pull(interrupted)).isInstanceOf(GroupLostException.class);
    cluster.close();
    assertThat(Thread.interrupted()).isTrue();
    new ServerSocket(cluster.server(0).port(), 1, InetAddress.getLoopbackAddress()).close();
    assertThat(cluster.server(0).stopped()).isCompleted();
    calls.forEach(
        call ->
            assertThatThrownBy(call::join)
                .hasCauseInstanceOf(IllegalStateException.class)
                .hasMessageContaining("closed"));
    for (ThrowingCallable call :
        List.<ThrowingCallable>of(
            () -> pull(tensor),
            () -> pushAsync(tensor, 1, 1),
            () -> client.open("t"),
            () -> client.delete("t"))) {
      assertThatThrownBy(call)
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContaining("closed");
    }
    cluster.close();
    // This is shorter than the time after which an idle thread ends by itself.
    long endNs = System.nanoTime() + TimeUnit.SECONDS.toNanos(5);
    for (Thread thread : threadsBesides(before)) {
      TimeUnit.NANOSECONDS.timedJoin(thread, endNs - System.nanoTime());
    }
    assertThat(threadsBesides(before)).isEmpty();
  }

  @Test
  void aClientWaitsForItsServerToStartButNotForEver() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      cluster.server(0).close();
      ServerClient patient = cluster.client(0);
      CompletableFuture<ServerTensor> opening =
          CompletableFuture.supplyAsync(() -> patient.init("t", TWO, SUM));
      ServerClient hasty = cluster.client(client -> client.joinTimeout(Duration.ofMillis(100)));
      assertThatThrownBy(() -> hasty.open("t"))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContainingAll("open \"t\"", cluster.address(0), "GRADWIRE_JOIN_TIMEOUT");
      cluster.restart(0);
      assertThat(push(opening.join(), 1, 1).version()).isEqualTo(1);
    }
  }
}
