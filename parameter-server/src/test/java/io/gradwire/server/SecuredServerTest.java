package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests servers that require a secret or keys. */
@Tag("slow")
class SecuredServerTest {
  private static final Layout LAYOUT = Layout.flat(100_000);

  @TempDir Path folder;

  @Test
  void onlyClientsWithTheSecretGetIn() {
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.secret("s".repeat(32)))) {
      ServerClient wrong = cluster.client(client -> client.secret("w".repeat(32)));
      assertThatThrownBy(() -> wrong.init("t", LAYOUT, SUM))
          .isInstanceOf(MismatchException.class)
          .hasMessageContaining("has another secret");
      assertThatThrownBy(() -> cluster.client(0).init("t", LAYOUT, SUM))
          .hasMessageContaining("admits only those with its secret");

      ServerTensor tensor =
          cluster.client(client -> client.secret("s".repeat(32))).init("t", LAYOUT, SUM);
      push(tensor, filled(100_000, 1));
      assertThat(pull(tensor)).isEqualTo(filled(100_000, 1));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "SHA256:cutShort worker", "KEY wroker"})
  void aKeyGetsOnlyItsRankAndNothingOnceItIsRemovedWhateverOtherLinesHold(String other)
      throws IOException {
    KeyIdentity server = KeyIdentity.generate();
    KeyIdentity worker = KeyIdentity.generate();
    KeyFile.write(server, folder.resolve("server"));
    KeyFile.write(worker, folder.resolve("worker"));
    Path list =
        Files.writeString(folder.resolve("list"), server + " server\n" + worker + " rank=3");
    try (LoopbackCluster cluster =
        new LoopbackCluster(
            1, (index, own) -> own.keyFile(folder.resolve("server")).allowFile(list))) {
      ServerClient posing =
          cluster.client(own -> own.keyFile(folder.resolve("worker")).allowFile(list).rank(2));
      assertThatThrownBy(() -> posing.init("t", LAYOUT, SUM)).hasMessageContaining("as rank 2");
      ServerTensor tensor =
          cluster
              .client(own -> own.keyFile(folder.resolve("worker")).allowFile(list).rank(3))
              .init("t", LAYOUT, SUM);

      Files.writeString(
          list, other.replace("KEY", "" + KeyIdentity.generate()) + "\n" + server + " server");
      long deadlineNs = System.nanoTime() + LoopbackCluster.TIMEOUT.toNanos();

      assertThatThrownBy(
              () -> {
                while (System.nanoTime() < deadlineNs) {
                  pull(tensor);
                }
              })
          .hasMessageContaining("does not allow the key " + worker);
    }
  }

  @Test
  void aReplicasRankStaysWithTheKeyThatHoldsIt() throws IOException {
    List<KeyIdentity> keys = Stream.generate(KeyIdentity::generate).limit(3).toList();
    keys.forEach(key -> KeyFile.write(key, folder.resolve("key" + keys.indexOf(key))));
    Path list =
        Files.write(
            folder.resolve("list"),
            List.of(keys.get(0) + " server", keys.get(1) + "", keys.get(2) + ""));
    Compression none = Compression.parse("none");
    ServerTensorDescriptor model =
        new ServerTensorDescriptor(
            LAYOUT,
            none,
            none,
            ConsistencyMode.parse("sync"),
            UpdateRuleSpec.parse("mean"),
            List.of("a model"));
    try (LoopbackCluster cluster =
        new LoopbackCluster(
            1, (index, own) -> own.keyFile(folder.resolve("key0")).allowFile(list))) {
      BiFunction<Integer, Integer, ServerTensor> opened =
          (key, rank) ->
              ((DefaultServerClient)
                      cluster.client(
                          own ->
                              own.keyFile(folder.resolve("key" + key)).allowFile(list).rank(rank)))
                  .open("model", new ServerTensorOpenArguments(model, null, 0, 0, 2, 1));
      opened.apply(1, 0);

      assertThatThrownBy(() -> opened.apply(2, 0)).hasMessageContaining("another key as rank 0");
      assertThat(opened.apply(2, 1).layout()).isEqualTo(LAYOUT);
    }
  }

  @Test
  void aServerWithoutSecretOrKeyRefusesToListenBeyondLoopback() {
    assertThatThrownBy(() -> ParameterServer.builder().bind("0.0.0.0").start())
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("GRADWIRE_SECRET");
  }
}
