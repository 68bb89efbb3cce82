package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.push;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.store.ServerFolderStorage;
import io.gradwire.server.internal.store.ServerStorage;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests recovery from snapshots and logs that are torn, damaged, mismatched or old. */
@Tag("slow")
class DamagedStateTest {
  private static final int HEADER_BYTES = 28;
  private static final KernelChoice KERNELS = KernelChoice.from(Map.of());

  @TempDir private Path folder;
  private Path snapshot;
  private Path log;
  private Path acknowledged;

  /** The log's length after each push, including its seal. */
  private final List<Long> ends = new ArrayList<>();

  @BeforeEach
  void pushTwice() throws IOException {
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.state(folder))) {
      ServerTensor tensor = cluster.client(0).init("t", Layout.flat(1), SUM);
      snapshot = LoopbackCluster.file(folder, ".snapshot");
      log = LoopbackCluster.file(folder, ".log");
      acknowledged = LoopbackCluster.file(folder, ".acked");
      for (int i = 0; i < 2; i++) {
        push(tensor, 1);
        ends.add(Files.size(log));
      }
      cluster.server(0).close();
    }
  }

  /**
   * Recovers the value from the folder as a starting server would, but without threads or a port.
   */
  private float recovered() {
    try (ServerStorage storage = new ServerFolderStorage(folder)) {
      ServerShardState shardState =
          ServerShardState.recover(storage.journals().get(0), KERNELS, 10, identity -> {});
      ByteBuffer value = ByteBuffer.allocate(Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
      shardState.values().slice(0, 1).read(0, value);
      shardState.close();
      return value.getFloat(0);
    }
  }

  /** Writes a new file, because some file systems sync one that is overwritten in place. */
  private static void replace(Path file, byte[] bytes) throws IOException {
    Files.delete(file);
    Files.write(file, bytes);
  }

  private void assertRefusedAndKept(Path file, byte[] bytes, String what) throws IOException {
    replace(file, bytes);
    assertThatThrownBy(this::recovered, what)
        .isInstanceOf(CheckpointException.class)
        .hasMessageContaining(file.toString());
    assertThat(Files.readAllBytes(file)).isEqualTo(bytes);
  }

  private void assertStartRefused(String... words) {
    assertThatThrownBy(() -> ParameterServer.builder().state(folder).start().close())
        .isInstanceOf(CheckpointException.class)
        .hasMessageContainingAll(words);
  }

  private static byte[] flipped(byte[] bytes, int at) {
    byte[] copy = bytes.clone();
    copy[at] ^= (byte) (1 << at % 8);
    return copy;
  }

  @Test
  void aLogThatHasLostAcknowledgedPushesIsRefusedUntilTheUserGivesThemUp() throws IOException {
    byte[] whole = Files.readAllBytes(log);
    for (int length = 0; length < whole.length - HEADER_BYTES; length++) {
      assertRefusedAndKept(log, Arrays.copyOf(whole, length), "cut at " + length);
    }
    replace(log, Arrays.copyOf(whole, ends.get(0).intValue()));
    assertStartRefused(log + " ends at record", "had acknowledged", "delete " + acknowledged);
    Files.delete(acknowledged);
    assertThat(recovered()).isEqualTo(1);
    assertRefusedAndKept(log, new byte[0], "cut again after that start");
  }

  @Test
  void aMissingSnapshotOrADamagedCountOfAcknowledgementsIsRefused() throws IOException {
    byte[] whole = Files.readAllBytes(acknowledged);
    for (int at = 0; at < whole.length; at++) {
      assertRefusedAndKept(acknowledged, flipped(whole, at), "byte " + at);
    }
    replace(acknowledged, whole);
    Files.delete(snapshot);
    assertStartRefused(snapshot + " is missing", "delete " + acknowledged);
  }

  @Test
  void aLogThatACrashCutAtAnyByteKeepsItsWholeRecords() throws IOException {
    byte[] whole = Files.readAllBytes(log);
    for (int length = 0; length <= whole.length; length++) {
      Files.delete(acknowledged);
      replace(log, Arrays.copyOf(whole, length));
      long reach = length + HEADER_BYTES;
      assertThat(recovered())
          .as("cut at %d", length)
          .isEqualTo(ends.stream().filter(end -> end <= reach).count());
    }
  }

  @Test
  void pushesGoOnAfterWhateverAPowerCutLeftBehindTheLastSync() throws IOException {
    byte[] torn = Arrays.copyOf(Files.readAllBytes(log), ends.get(1).intValue() + 500);
    Arrays.fill(torn, ends.get(1).intValue() - 40, torn.length, (byte) 0);
    Files.write(log, torn);
    Files.delete(acknowledged);
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.state(folder))) {
      push(cluster.client(0).open("t"), 10);
    }
    assertThat(recovered()).isEqualTo(11);
  }

  @Test
  void aBitFlippedInAnyAcknowledgedRecordIsRefused() throws IOException {
    byte[] whole = Files.readAllBytes(log);
    for (int at = 0; at < whole.length - HEADER_BYTES; at++) {
      assertRefusedAndKept(log, flipped(whole, at), "byte " + at);
    }
    assertStartRefused("damaged at byte " + ends.get(0), "cut the file to that length");
    Files.write(log, flipped(whole, whole.length - 1));
    assertThat(recovered()).as("the last seal holds no push").isEqualTo(2);
    assertThat(Files.readAllBytes(log)).isEqualTo(whole);
  }

  @Test
  void aSnapshotCutOrFlippedAtAnyByteIsRefused() throws IOException {
    byte[] whole = Files.readAllBytes(snapshot);
    for (int at = 0; at < whole.length; at++) {
      assertRefusedAndKept(snapshot, Arrays.copyOf(whole, at), "cut at " + at);
      assertRefusedAndKept(snapshot, flipped(whole, at), "byte " + at);
    }
    assertStartRefused("damaged");
  }

  /** Changes the start of an entry's value, and corrects the checksum. */
  private void forge(byte[] whole, String entry, int value) throws Exception {
    byte[] bytes = whole.clone();
    int at = new String(bytes, StandardCharsets.ISO_8859_1).indexOf(entry) + entry.length() + 9;
    ByteBuffer buffer = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).putInt(at, value);
    byte[] digest =
        MessageDigest.getInstance("SHA-256").digest(Arrays.copyOf(bytes, bytes.length - 32));
    Files.write(snapshot, buffer.put(bytes.length - 32, digest).array());
  }

  @Test
  void aSnapshotThatIsTooNewOrMakesNoSenseIsRefused() throws Exception {
    byte[] whole = Files.readAllBytes(snapshot);
    forge(whole, "title/format", 2);
    assertStartRefused(snapshot.toString(), "format 2", "upgrade");
    forge(whole, "title/count", 0);
    assertStartRefused(snapshot.toString(), "server 0 of 0");
    for (String entry : List.of("title/declaration", "roll/rows", "roll/removed")) {
      forge(whole, entry, 1000);
      assertStartRefused(snapshot.toString(), "cannot use it");
    }
  }

  @Test
  void aMissingLogIsRefusedUntilItIsMadeEmpty() throws IOException {
    Files.delete(log);
    assertStartRefused(log + " is missing");
    Files.createFile(log);
    Files.delete(acknowledged);
    assertThat(recovered()).isZero();
  }

  @Test
  void aLogMustGoWithItsSnapshotThoughItMayStartBeforeIt() throws IOException {
    byte[] oldSnapshot = Files.readAllBytes(snapshot);
    byte[] oldLog = Files.readAllBytes(log);
    try (ServerStorage storage = new ServerFolderStorage(folder)) {
      ServerShardState shardState =
          ServerShardState.recover(storage.journals().get(0), KERNELS, 10, identity -> {});
      shardState.assign(Frame.of(new byte[] {0, 0, 0x20, 0x41}), 0, false);
      shardState.close();
    }
    byte[] oldCount = Files.readAllBytes(acknowledged);
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.state(folder))) {
      push(cluster.client(0).open("t"), 1);
    }
    byte[] newLog = Files.readAllBytes(log);
    Files.write(log, oldLog);
    assertStartRefused("had acknowledged");
    Files.write(acknowledged, oldCount);
    assertThat(recovered())
        .as("after a crash between the snapshot and emptying the log")
        .isEqualTo(10);
    Files.write(log, newLog);
    assertThat(recovered()).isEqualTo(11);
    Files.write(snapshot, oldSnapshot);
    assertStartRefused("does not follow the snapshot");
  }
}
