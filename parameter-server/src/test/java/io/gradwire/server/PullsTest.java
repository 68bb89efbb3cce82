package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests the size of pulls, and that deltas and full pulls give the same bits. */
class PullsTest {
  private static final int LENGTH = 20_000;
  private static final int FROZEN = 50_000;
  private static final Layout LAYOUT =
      Layout.builder().add("frozen", Layout.Kind.FROZEN, FROZEN).add("W", LENGTH).build();
  private static final TensorOptions SPARSE = SUM.pulls(Compression.parse("topk:density=0.02"));

  @Test
  void aClientGetsTheChangesOrElseTheValuesAndFrozenOnesOnlyOnce() {
    float[] start = gradient(99, 0, LAYOUT);
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerTensor writer = cluster.client(0).init("t", LAYOUT, Tensor.wrap(start), SPARSE);
      ServerClient client = cluster.client(1);
      ServerTensor reader = client.open("t");
      assertThat(pull(reader)).isEqualTo(start);
      assertThat(client.bytesReceived()).isGreaterThan(4L * (LENGTH + FROZEN));
      float[] update = gradient(0, 0, LAYOUT);
      for (int behind : new int[] {0, 1, 5, 60, 1}) {
        IntStream.range(0, behind).forEach(step -> push(writer, update));
        long before = client.bytesReceived();
        float[] values = pull(reader);
        // A delta has 400 values, and their indexes take fewer bytes than the values.
        assertThat(client.bytesReceived() - before)
            .as("%d behind", behind)
            .isBetween(
                Math.min(1600L * behind, 4L * LENGTH), Math.min(3200L * behind, 4L * LENGTH) + 500);
        try (ServerTensor fresh = client.open("t")) {
          assertThat(values).isEqualTo(pull(fresh));
        }
        assertThat(Arrays.copyOf(values, FROZEN)).isEqualTo(Arrays.copyOf(start, FROZEN));
      }
    }
  }

  @Test
  void aReceiptCountsTheBytesOfBothDirections() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerClient client = cluster.client(0);
      ServerTensor tensor = client.init("t", LAYOUT, SPARSE.pushes(Compression.parse("int8")));
      pull(tensor);
      long before = client.bytesReceived();
      Tensor values = Tensor.wrap(gradient(0, 0, LAYOUT));
      Receipt receipt = tensor.pushPull(values, 1, values);
      assertThat(receipt.frameBytes()).isBetween((long) LENGTH, LENGTH + 500L);
      assertThat(receipt.bytesSent()).isBetween(receipt.frameBytes(), receipt.frameBytes() + 500);
      assertThat(receipt.bytesReceived())
          .isCloseTo(client.bytesReceived() - before, within(50L))
          .isBetween(1600L, 3500L);
    }
  }

  /** The server keeps no copy for a reader, whose reply stalls here while the version changes. */
  @Test
  void aStuckReaderHoldsNobodyUpAndEndsOnOneVersion() throws Exception {
    int length = 5_000_000;
    Compression sparse = Compression.parse("topk:density=0.0001");
    try (LoopbackCluster cluster =
            new LoopbackCluster(1, (index, server) -> server.maxBytes(1L << 30));
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      ServerTensor writer = cluster.client(0).init("t", Layout.flat(length), SUM.pushes(sparse));
      ServerTensor reader = cluster.client(proxy).open("t");
      float[] values = filled(length, Float.NaN);
      proxy.down.holdAfter(1000);
      CompletableFuture<Long> version = reader.pullAsync(Tensor.wrap(values));
      proxy.down.awaitHeld();
      float[] expected = new float[length];
      for (int i = 0; i < length; i += 50_001) {
        expected[i] = i;
      }
      push(writer, expected);
      assertThat(version).isNotDone();
      proxy.down.release();
      assertThat(version.join()).as("the last values were read after the push").isEqualTo(1);
      assertThat(Arrays.mismatch(values, expected)).isEqualTo(-1);
    }
  }

  /** A snapshot holds all that a server keeps of a tensor and its clients. */
  @Test
  void clientsAtDifferentVersionsAddOnlyRowsToTheServersState(@TempDir Path folder)
      throws IOException {
    int length = 70_000;
    float[] update = filled(length, 1);
    long[] sizes = new long[2];
    try (LoopbackCluster cluster = LoopbackCluster.durable(1, folder)) {
      ServerClient client = cluster.client(0);
      for (int i = 0; i < 2; i++) {
        TensorOptions options = SUM.pulls(Compression.parse("int8"));
        ServerTensor first = client.init("t", Layout.flat(length), options);
        for (int step = 0; step < 24; step++) {
          ServerTensor tensor = i == 0 ? first : client.open("t");
          tensor.pushPull(Tensor.wrap(update), 1, Tensor.wrap(new float[length]));
        }
        pull(first);
        sizes[i] = Files.size(LoopbackCluster.file(folder.resolve("0"), ".snapshot"));
        client.delete("t");
      }
    }
    assertThat(sizes[1] - sizes[0]).isBetween(500L, 24 * 64L);
  }
}
