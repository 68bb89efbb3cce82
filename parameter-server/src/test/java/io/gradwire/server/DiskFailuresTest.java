package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.pushAsync;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Layout;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Tests state folders that are locked, full or unusable. */
class DiskFailuresTest {
  private static final int LENGTH = 30_000;
  private static final Layout LAYOUT = Layout.flat(LENGTH);

  @TempDir private Path folder;

  private ParameterServer start(Path state, int port) {
    return ParameterServer.builder().bind("127.0.0.1:" + port).state(state).start();
  }

  private static ServerClient client(int port) {
    return ServerClient.builder()
        .servers("127.0.0.1:" + port)
        .callTimeout(LoopbackCluster.TIMEOUT)
        .build();
  }

  private static List<CompletableFuture<Receipt>> pushOnes(ServerTensor tensor, int times) {
    return IntStream.range(0, times).mapToObj(i -> pushAsync(tensor, filled(LENGTH, 1))).toList();
  }

  private void assertTaken() {
    assertThatThrownBy(() -> start(folder, 0).close())
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContainingAll(folder.toString(), "another server");
  }

  @Test
  @DisabledOnOs(OS.WINDOWS)
  void aSecondServerInThisProcessIsRefusedAndLeavesTheFolderLockedToOthers() throws IOException {
    try (ParameterServer first = start(folder, 0)) {
      assertTaken();
      // If a channel had been leaked, collecting it would release the lock.
      System.gc();
      try (ServerProcess third = new ServerProcess(folder, "unlimited")) {
        assertThat(third.nextLine()).contains("another server");
      }
      assertThat(first.stopped()).isNotDone();
    }
    start(folder, 0).close();
  }

  @Test
  @EnabledOnOs(OS.LINUX)
  void aServerWithAFullDiskStopsAndItsSuccessorAppliesEveryPushOnce() throws IOException {
    try (ServerProcess full = new ServerProcess(folder, "1024")) {
      int port = Integer.parseInt(full.nextLine());
      assertTaken();
      try (ServerClient client = client(port)) {
        ServerTensor tensor = client.init("t", LAYOUT, SUM);
        List<CompletableFuture<Receipt>> calls = pushOnes(tensor, 6);
        assertThat(full.nextLine()).contains("cannot write", ".log", "the disk has room");
        assertThat(calls.get(4)).as("the push that did not fit").isNotDone();
        try (ParameterServer successor = start(folder, port)) {
          assertThat(calls.get(5).join().version()).isEqualTo(6);
          assertThat(pull(tensor)).isEqualTo(filled(LENGTH, 6));
          assertThat(successor.bytesReceived())
              .as("it got only the last two")
              .isBetween(8L * LENGTH, 9L * LENGTH);
        }
      }
    }
  }

  @Test
  void aSnapshotThatCannotBeWrittenStopsTheServerAndLosesNothing() throws IOException {
    try (LoopbackCluster cluster = LoopbackCluster.durable(1, folder)) {
      ServerTensor tensor = cluster.client(0).init("t", LAYOUT, SUM);
      Path snapshot = LoopbackCluster.file(folder.resolve("0"), ".snapshot");
      Path aside = Files.move(snapshot, folder.resolve("aside"));
      Files.createDirectory(snapshot);
      List<CompletableFuture<Receipt>> calls = pushOnes(tensor, 12);
      assertThatThrownBy(cluster.server(0).stopped()::join)
          .hasCauseInstanceOf(UncheckedIOException.class)
          .hasMessageContaining(snapshot.toString());
      Files.move(aside, snapshot, StandardCopyOption.REPLACE_EXISTING);
      cluster.restart(0);
      calls.forEach(CompletableFuture::join);
      assertThat(pull(tensor)).isEqualTo(filled(LENGTH, 12));
    }
  }

  @Test
  void aStartRemovesAnUnfinishedSnapshotAndNothingElse() throws IOException {
    Path unfinished =
        Files.createFile(
            folder.resolve(".tensor-" + "0".repeat(32) + ".snapshot.0123456789abcdef.tmp"));
    Path notes = Files.createFile(folder.resolve("notes.tmp"));
    start(folder, 0).close();
    assertThat(unfinished).doesNotExist();
    assertThatThrownBy(() -> start(notes, 0))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContaining("is in the way");
  }
}
