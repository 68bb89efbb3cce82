package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.pushAll;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests limits, mismatches and bad arguments, none of which may harm existing tensors. */
class RefusalsTest {
  private static final Layout TWO = Layout.flat(2);

  private static void assertRefused(ThrowingCallable call, Class<?> type, String... words) {
    assertThatThrownBy(call).isInstanceOf(type).hasMessageContainingAll(words);
  }

  private static void assertBad(ThrowingCallable call, String... words) {
    assertRefused(call, IllegalArgumentException.class, words);
  }

  @Test
  void tensorsAreLimitedUntilOneIsDeleted() {
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.maxTensors(2))) {
      ServerClient client = cluster.client(0);
      client.init("a", TWO, SUM);
      client.init("b", TWO, SUM);
      assertRefused(
          () -> client.init("c", TWO, SUM),
          IllegalStateException.class,
          "init \"c\"",
          cluster.address(0),
          "2 tensors",
          "--max-tensors");
      push(client.init("a", TWO, SUM), 1, 1);
      client.delete("b");
      assertThat(pull(client.init("c", TWO, SUM))).containsOnly(0);
    }
  }

  @Test
  void bytesAreLimitedBeforeTheyAreAllocated() {
    Layout large = Layout.flat(100_000);
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.maxBytes(5 << 20))) {
      ServerClient client = cluster.client(0);
      for (String codec : List.of("none", "topk", "int8")) {
        assertRefused(
            () -> client.init("a", Layout.flat(1L << 36), SUM.pushes(Compression.parse(codec))),
            IllegalStateException.class,
            "limit of 5242880",
            "--max-bytes");
      }
      client.init("a", large, SUM);
      assertRefused(() -> client.init("b", large, SUM), IllegalStateException.class, "--max-bytes");
      client.delete("a");
      assertThat(pull(client.init("b", large, SUM))).isEqualTo(new float[100_000]);
    }
  }

  @Test
  void clientsAreLimitedAndConnectedOnesContinue() {
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.maxClients(2))) {
      TensorOptions options = options("sync", "sum");
      ServerTensor first = cluster.client(0).init("model", TWO, options.workers(2));
      ServerClient second = cluster.client(1);
      pushAll(List.of(first, second.init("model", TWO, options.workers(2))), 1, 1);
      ServerClient third = cluster.client(2);
      assertRefused(
          () -> third.open("model"), IllegalStateException.class, "2 clients", "--max-clients");
      second.close();
      push(first, 1, 1);
      assertThat(pull(third.open("model"))).containsOnly(3);
    }
  }

  @Test
  void aClientThatDisagreesIsToldBothSides() {
    Compression int8 = Compression.parse("int8");
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerTensor tensor = cluster.client(0).init("t", TWO, SUM);
      ServerClient other = cluster.client(1);
      Map.of(
              SUM.consistency("ssp:2"), new String[] {"async", "ssp:2"},
              SUM.rule("sgd"), new String[] {"rule sum", "rule sgd:rate=0.01"},
              SUM.pushes(int8), new String[] {"pushes as none", "pushes as int8"},
              SUM.pulls(int8), new String[] {"pulls as none", "pulls as int8"})
          .forEach(
              (options, words) ->
                  assertRefused(
                      () -> other.init("t", TWO, options), MismatchException.class, words));
      assertRefused(
          () -> other.init("t", Layout.flat(3), SUM), MismatchException.class, "[2]", "[3]");
      for (String servers :
          List.of(cluster.address(0), cluster.address(1) + "," + cluster.address(0))) {
        ServerClient muddled = cluster.client(client -> client.servers(servers));
        assertRefused(() -> muddled.init("t", TWO, SUM), MismatchException.class, "same order");
      }
      ServerClient stranger = cluster.client(client -> client.job("another"));
      assertRefused(() -> stranger.open("t"), MismatchException.class, "another", "default");
      assertThat(push(tensor, 1, 1).version()).isEqualTo(1);
    }
  }

  @Test
  void badArgumentsFailAtOnceAndLeaveTheTensorUsable() {
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerClient client = cluster.client(0);
      ServerTensor tensor = client.init("t", TWO, SUM);
      Tensor two = Tensor.wrap(new float[2]);
      Tensor three = Tensor.wrap(new float[3]);
      Tensor readOnly =
          Tensor.wrap(
              ByteBuffer.allocate(8).asReadOnlyBuffer().order(ByteOrder.LITTLE_ENDIAN),
              DataType.FLOAT32);
      assertBad(() -> tensor.pushAsync(three, 1), "3", "2");
      assertBad(() -> tensor.pullAsync(three), "3", "2");
      assertBad(() -> tensor.pushPull(two, 1, readOnly), "read-only");
      assertBad(() -> tensor.push(two, -1), "weight");
      assertBad(() -> tensor.push(two, Double.NaN), "weight");
      assertRefused(() -> tensor.setRate(1), IllegalStateException.class, "no rate");
      assertBad(() -> client.init("s", TWO, SUM.rule("sgd")).setRate(Double.NaN), "rate is NaN");
      for (String name : List.of("", "a\nb", "x".repeat(201), "\ud800")) {
        assertBad(() -> client.init(name, TWO, SUM), "cannot name a tensor");
      }
      assertBad(() -> client.init("u", TWO, three, SUM), "3", "2");
      assertBad(() -> client.init("u", TWO, two, TensorOptions.defaults()), "no initial values");
      assertBad(() -> client.init("u", TWO, SUM.pushes(Compression.parse("dgc"))), "momentum=");
      assertBad(
          () ->
              client.init("u", TWO, SUM.rule("adam").pushes(Compression.parse("dgc:momentum=0.9"))),
          "twice");
      assertBad(() -> client.init("u", TWO, SUM.pulls(Compression.parse("int8; x=none"))), "x");
      assertBad(() -> client.open("u"), "no such tensor");
      assertThat(tensor.push(readOnly, 1).version()).isEqualTo(1);
    }
  }

  @Test
  void badSettingsNameWhatIsAllowed() {
    assertBad(() -> SUM.consistency("ssp:0"), "sync, async, or ssp:N");
    assertBad(() -> SUM.rule("adamw"), "adam");
    assertBad(() -> SUM.rule("sgd:momentum=0.9"), "momentum", "rate");
    assertBad(() -> SUM.rule("adam:beta2=1"), "beta2", "0.999999");
    assertBad(() -> SUM.pushes(Compression.parse("powersgd")), "exchange of its own");
    assertBad(() -> SUM.pushes(Compression.parse("int8; W=powersgd")), "exchange of its own");
    assertBad(() -> SUM.pushes(Compression.parse("aqsgd")), "aqsgd");
    assertBad(() -> SUM.pushes(Compression.parse("local")), "local");
    assertBad(() -> SUM.pulls(Compression.parse("dgc:momentum=0.9")), "use topk");
    assertBad(() -> SUM.workers(0), "workers is 0");
    assertBad(() -> ServerClient.builder().build(), "GRADWIRE_SERVERS");
    assertBad(() -> ServerClient.builder().servers("127.0.0.1").build(), "port");
    assertBad(() -> ServerClient.builder().servers("127.0.0.1:1").rank(-1).build(), "-1");
    assertBad(() -> ParameterServer.builder().maxClients(0), "maxClients is 0");
  }

  @Test
  void thePullCodecDefaultsToThePushCodec() {
    TensorOptions dgc =
        TensorOptions.defaults()
            .pushes(Compression.parse("dgc:density=0.01,bits=8,clip=2,momentum=0.9"));
    assertThat(dgc.pulls()).isEqualTo(Compression.parse("topk:density=0.02,bits=8"));
    assertThat(dgc.consistency("async").pulls())
        .isEqualTo(Compression.parse("topk:density=0.01,bits=8"));
    assertThat(dgc.pulls(Compression.parse("fp16")).pulls())
        .isEqualTo(Compression.parse("fp16:feedback=true"));
  }

  @Test
  void aTakenPortLeavesTheFolderFree(@TempDir Path folder) {
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      assertRefused(
          () -> ParameterServer.builder().bind(cluster.address(0)).state(folder).start(),
          UncheckedIOException.class,
          cluster.address(0));
      ParameterServer.builder().bind("127.0.0.1").state(folder).start().close();
    }
  }
}
