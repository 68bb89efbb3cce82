package io.gradwire.training;

import static io.gradwire.training.ChannelFixture.LENGTH;
import static io.gradwire.training.ChannelFixture.SHAPE;
import static io.gradwire.training.ChannelFixture.error;
import static io.gradwire.training.ChannelFixture.visit;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ActivationBuffersTest {
  private static final ActivationOptions AQSGD = ActivationOptions.of("aqsgd:forward=2");
  private static final long[] IDS = {1, 2, 3, 4};

  @TempDir Path folder;

  /** Sends a batch while the later end waits on another thread, as it must after a restore. */
  private static float[] sendBatch(ChannelFixture.Pair pair, long epoch) {
    CompletableFuture<?> next =
        CompletableFuture.supplyAsync(pair.down()::next, work -> new Thread(work).start());
    pair.up().send(IDS, SHAPE, Tensor.wrap(visit(epoch, IDS))).join();
    next.join();
    float[] arrived = new float[IDS.length * LENGTH];
    pair.down().receive(Tensor.wrap(arrived));
    pair.sendGradient(arrived);
    return arrived;
  }

  /** The ids of the samples that are sent uncompressed in an epoch. */
  private static List<Long> uncompressedIds(ChannelFixture.Pair pair, long epoch) {
    float[] arrived = sendBatch(pair, epoch);
    float[] sent = visit(epoch, IDS);
    assertThat(error(arrived, sent)).isLessThan(0.02f);
    return IntStream.range(0, IDS.length)
        .filter(
            i ->
                Arrays.equals(
                    arrived, i * LENGTH, (i + 1) * LENGTH, sent, i * LENGTH, (i + 1) * LENGTH))
        .mapToObj(i -> IDS[i])
        .toList();
  }

  @Test
  void aResumedRunHasTheSameBitsUnderOtherBudgets() {
    ChannelFixture.run(
        fixture -> {
          float[] expected;
          try (ChannelFixture.Pair pair =
              fixture.open(AQSGD, AQSGD.memoryBytes(0).folder(folder))) {
            sendBatch(pair, 0);
            sendBatch(pair, 1);
            pair.up().save(folder.resolve("up"));
            pair.down().save(folder.resolve("down"));
            expected = sendBatch(pair, 2);
            pair.up().restore(folder.resolve("up"));
            pair.down().restore(folder.resolve("down"));
            pair.down().save(folder.resolve("again"));
            assertThat(sendBatch(pair, 2)).isEqualTo(expected).isNotEqualTo(visit(2, IDS));
          }
          assertThat(folder.resolve("up"))
              .hasSameBinaryContentAs(folder.resolve("down"))
              .hasSameBinaryContentAs(folder.resolve("again"));
          try (ChannelFixture.Pair pair =
              fixture.open(AQSGD.memoryBytes(1500).folder(folder), AQSGD)) {
            pair.up().restore(folder.resolve("up"));
            pair.down().restore(folder.resolve("down"));
            assertThat(sendBatch(pair, 2)).isEqualTo(expected);
          }
          assertThat(folder.toFile().list()).containsExactlyInAnyOrder("up", "down", "again");
        });
  }

  @Test
  void onlyWhatTheEndsDoNotShareIsSentWhole() {
    Path old = folder.resolve("old");
    Path recent = folder.resolve("recent");
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
            sendBatch(pair, 0);
            pair.down().save(old);
            pair.sendGradient(pair.sendActivations(visit(1, 2), 2));
            pair.up().save(recent);
          }
          try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
            pair.up().restore(recent);
            pair.down().restore(old);
            assertThat(uncompressedIds(pair, 2)).containsExactly(2L);
            pair.down().restore(old);
            assertThat(uncompressedIds(pair, 3)).as("before the earlier stage knows").isEmpty();
            assertThat(uncompressedIds(pair, 4)).hasSize(4);
            pair.sendGradient(
                pair.sendActivations(new long[] {3}, new long[] {64, 4}, visit(5, 3)));
            assertThat(uncompressedIds(pair, 6)).as("after another shape").containsExactly(3L);
          }
          for (boolean upstream : new boolean[] {true, false}) {
            try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
              (upstream ? pair.up() : pair.down()).restore(recent);
              assertThat(uncompressedIds(pair, 2)).hasSize(4);
              assertThat(uncompressedIds(pair, 3)).isEmpty();
            }
          }
        });
  }

  @Test
  void theSmallerLimitDecidesWhatIsKeptAndSixteenBitsKeepTwiceAsMuch() {
    ChannelFixture.run(
        fixture -> {
          for (String type : List.of("fp32", "fp16", "bf16")) {
            ActivationOptions options = ActivationOptions.of("aqsgd:buffer=" + type);
            try (ChannelFixture.Pair pair =
                fixture.open(options, options.memoryBytes(0).fileBytes(1024))) {
              sendBatch(pair, 0);
              assertThat(uncompressedIds(pair, 1))
                  .isEqualTo(type.equals("fp32") ? List.of(2L, 3L, 4L) : List.of(3L, 4L));
            }
          }
        });
  }

  @Test
  void aCheckpointOfTheFirstVersionStillRestores() {
    Path kept = Path.of("src/test/resources/channel-v1.checkpoint");
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
            pair.sendGradient(pair.sendActivations(visit(0, 1, 3), 1, 3));
            pair.down().restore(kept);
            pair.up().save(folder.resolve("now"));
            pair.up().restore(folder.resolve("now"));
            assertThat(uncompressedIds(pair, 1)).containsExactly(2L, 4L);
          }
        });
  }

  @Test
  void aBadCheckpointIsRefusedAndChangesNothing() {
    Path file = folder.resolve("bad");
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
            sendBatch(pair, 0);
            pair.up().save(file);
            Files.write(file, Arrays.copyOf(Files.readAllBytes(file), 2000));
            assertThatThrownBy(() -> pair.up().restore(file))
                .isInstanceOf(CheckpointException.class);
            new CheckpointWriter("channel").put("buffers/version", 2).save(file);
            assertThatThrownBy(() -> pair.down().restore(file)).hasMessageContaining("too new");
            for (long length : new long[] {-1, 9, 1L << 40}) {
              byte[] index =
                  ByteBuffer.allocate(24)
                      .order(ByteOrder.LITTLE_ENDIAN)
                      .putLong(16, length)
                      .array();
              new CheckpointWriter("channel")
                  .put("buffers/version", 1)
                  .put("buffers/type", "FLOAT32")
                  .put("buffers/index", index)
                  .put("buffers/values", Tensor.wrap(new float[8]))
                  .save(file);
              assertThatThrownBy(() -> pair.up().restore(file))
                  .isInstanceOf(CheckpointException.class);
            }
            assertThat(uncompressedIds(pair, 1)).isEmpty();
          }
        });
  }

  @Test
  void anUnusableFolderFailsBothEndsAtOnceAndTheyMayTryAgain() throws IOException {
    Path file = Files.createFile(folder.resolve("file"));
    ChannelFixture.run(
        fixture -> {
          Future<?> later = fixture.openLater(AQSGD);
          assertThatThrownBy(
                  () -> ActivationChannel.toNext(fixture.earlier(), 1, AQSGD.folder(file)))
              .isInstanceOf(UncheckedIOException.class)
              .hasMessageContainingAll(file.toString(), "name another");
          assertThatThrownBy(later::get).hasMessageContaining("could not open its end");
          try (ChannelFixture.Pair pair = fixture.open(AQSGD, AQSGD)) {
            assertThat(pair.sendActivations(visit(0, IDS), IDS)).isEqualTo(visit(0, IDS));
            assertThat(error(pair.sendGradient(visit(1, IDS)), visit(1, IDS))).isLessThan(0.01f);
          }
        });
  }
}
