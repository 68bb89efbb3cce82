package io.gradwire.training;

import static io.gradwire.training.Channels.LENGTH;
import static io.gradwire.training.Channels.SHAPE;
import static io.gradwire.training.Channels.error;
import static io.gradwire.training.Channels.visit;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Contents;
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
  private static float[] pass(Channels.Pair pair, long visit) {
    CompletableFuture<?> next =
        CompletableFuture.supplyAsync(pair.down()::next, work -> new Thread(work).start());
    pair.up().send(IDS, SHAPE, Tensor.wrap(visit(visit, IDS))).join();
    next.join();
    float[] arrived = new float[IDS.length * LENGTH];
    pair.down().receive(Tensor.wrap(arrived));
    pair.passBack(arrived);
    return arrived;
  }

  /** The ids of the samples that are sent uncompressed in an epoch. */
  private static List<Long> whole(Channels.Pair pair, long visit) {
    float[] arrived = pass(pair, visit);
    float[] sent = visit(visit, IDS);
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
    Channels.run(
        channels -> {
          float[] expected;
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD.memoryBytes(0).folder(folder))) {
            pass(pair, 0);
            pass(pair, 1);
            pair.up().save(folder.resolve("up"));
            pair.down().save(folder.resolve("down"));
            expected = pass(pair, 2);
            pair.up().restore(folder.resolve("up"));
            pair.down().restore(folder.resolve("down"));
            pair.down().save(folder.resolve("again"));
            assertThat(pass(pair, 2)).isEqualTo(expected).isNotEqualTo(visit(2, IDS));
          }
          assertThat(folder.resolve("up"))
              .hasSameBinaryContentAs(folder.resolve("down"))
              .hasSameBinaryContentAs(folder.resolve("again"));
          try (Channels.Pair pair = channels.open(AQSGD.memoryBytes(1500).folder(folder), AQSGD)) {
            pair.up().restore(folder.resolve("up"));
            pair.down().restore(folder.resolve("down"));
            assertThat(pass(pair, 2)).isEqualTo(expected);
          }
          assertThat(folder.toFile().list()).containsExactlyInAnyOrder("up", "down", "again");
        });
  }

  @Test
  void onlyWhatTheEndsDoNotShareIsSentWhole() {
    Path old = folder.resolve("old");
    Path recent = folder.resolve("recent");
    Channels.run(
        channels -> {
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
            pass(pair, 0);
            pair.down().save(old);
            pair.passBack(pair.pass(visit(1, 2), 2));
            pair.up().save(recent);
          }
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
            pair.up().restore(recent);
            pair.down().restore(old);
            assertThat(whole(pair, 2)).containsExactly(2L);
            pair.down().restore(old);
            assertThat(whole(pair, 3)).as("before the earlier stage knows").isEmpty();
            assertThat(whole(pair, 4)).hasSize(4);
            pair.passBack(pair.pass(new long[] {3}, new long[] {64, 4}, visit(5, 3)));
            assertThat(whole(pair, 6)).as("after another shape").containsExactly(3L);
          }
          for (boolean upstream : new boolean[] {true, false}) {
            try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
              (upstream ? pair.up() : pair.down()).restore(recent);
              assertThat(whole(pair, 2)).hasSize(4);
              assertThat(whole(pair, 3)).isEmpty();
            }
          }
        });
  }

  @Test
  void theSmallerLimitDecidesWhatIsKeptAndSixteenBitsKeepTwiceAsMuch() {
    Channels.run(
        channels -> {
          for (String type : List.of("fp32", "fp16", "bf16")) {
            ActivationOptions options = ActivationOptions.of("aqsgd:buffer=" + type);
            try (Channels.Pair pair =
                channels.open(options, options.memoryBytes(0).fileBytes(1024))) {
              pass(pair, 0);
              assertThat(whole(pair, 1))
                  .isEqualTo(type.equals("fp32") ? List.of(2L, 3L, 4L) : List.of(3L, 4L));
            }
          }
        });
  }

  @Test
  void aCheckpointOfTheFirstVersionStillRestores() {
    Path kept = Path.of("src/test/resources/channel-v1.checkpoint");
    Channels.run(
        channels -> {
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
            pair.passBack(pair.pass(visit(0, 1, 3), 1, 3));
            pair.down().restore(kept);
            pair.up().save(folder.resolve("now"));
            pair.up().restore(folder.resolve("now"));
            assertThat(whole(pair, 1)).containsExactly(2L, 4L);
          }
        });
  }

  @Test
  void aBadCheckpointIsRefusedAndChangesNothing() {
    Path file = folder.resolve("bad");
    Channels.run(
        channels -> {
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
            pass(pair, 0);
            pair.up().save(file);
            Files.write(file, Arrays.copyOf(Files.readAllBytes(file), 2000));
            assertThatThrownBy(() -> pair.up().restore(file))
                .isInstanceOf(CheckpointException.class);
            new Contents("channel").put("buffers/version", 2).save(file);
            assertThatThrownBy(() -> pair.down().restore(file)).hasMessageContaining("too new");
            for (long length : new long[] {-1, 9, 1L << 40}) {
              byte[] index =
                  ByteBuffer.allocate(24)
                      .order(ByteOrder.LITTLE_ENDIAN)
                      .putLong(16, length)
                      .array();
              new Contents("channel")
                  .put("buffers/version", 1)
                  .put("buffers/type", "FLOAT32")
                  .put("buffers/index", index)
                  .put("buffers/values", Tensor.wrap(new float[8]))
                  .save(file);
              assertThatThrownBy(() -> pair.up().restore(file))
                  .isInstanceOf(CheckpointException.class);
            }
            assertThat(whole(pair, 1)).isEmpty();
          }
        });
  }

  @Test
  void anUnusableFolderFailsBothEndsAtOnceAndTheyMayTryAgain() throws IOException {
    Path file = Files.createFile(folder.resolve("file"));
    Channels.run(
        channels -> {
          Future<?> later = channels.openLater(AQSGD);
          assertThatThrownBy(
                  () -> ActivationChannel.toNext(channels.earlier(), 1, AQSGD.folder(file)))
              .isInstanceOf(UncheckedIOException.class)
              .hasMessageContainingAll(file.toString(), "name another");
          assertThatThrownBy(later::get).hasMessageContaining("could not open its end");
          try (Channels.Pair pair = channels.open(AQSGD, AQSGD)) {
            assertThat(pair.pass(visit(0, IDS), IDS)).isEqualTo(visit(0, IDS));
            assertThat(error(pair.passBack(visit(1, IDS)), visit(1, IDS))).isLessThan(0.01f);
          }
        });
  }
}
