package io.gradwire.compress.internal.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.TestTensors;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The checkpoint format's bytes, and the files that a reader rejects. */
class CheckpointEntryReaderTest {
  @TempDir Path folder;

  private static Tensor oneAndAHalf(DataType type) {
    Tensor tensor = TestTensors.direct(1, type);
    tensor.write(0, new float[] {1.5f}, 0, 1);
    return tensor;
  }

  private static CheckpointWriter everyType() {
    return new CheckpointWriter("view")
        .put("n", -2)
        .put("t", "größe")
        .put("b", new byte[] {0, 10, 13, -1})
        .put("f32", oneAndAHalf(DataType.FLOAT32))
        .put("f16", oneAndAHalf(DataType.FLOAT16))
        .put("bf16", oneAndAHalf(DataType.BFLOAT16));
  }

  private static CheckpointEntryReader of(byte[] bytes) {
    return CheckpointEntryReader.of(Frame.of(bytes), "view", "rank 2's view");
  }

  private static byte[] withGoodChecksum(byte[] bytes) {
    int end = bytes.length - CheckpointFormat.DIGEST_BYTES;
    MessageDigest digest = CheckpointFormat.digest();
    digest.update(bytes, 0, end);
    return ByteBuffer.wrap(bytes).put(end, digest.digest()).array();
  }

  /** Never regenerate the file: it stands for checkpoints that users have saved. */
  @Test
  void versionOneHasTheseBytesOnDiskAndInMemory() throws IOException {
    byte[] stored;
    try (InputStream in =
        getClass().getResourceAsStream("/io/gradwire/compress/every-type-v1.ckpt")) {
      stored = in.readAllBytes();
    }
    everyType().save(folder.resolve("view"));
    assertThat(folder.resolve("view")).hasBinaryContent(stored);
    assertThat(everyType().toFrame().toByteArray()).isEqualTo(stored);

    try (CheckpointEntryReader in = of(stored)) {
      assertThat(in.names()).containsExactly("n", "t", "b", "f32", "f16", "bf16");
      assertThat(in.number("n")).isEqualTo(-2);
      assertThat(in.text("t")).isEqualTo("größe");
      assertThat(in.bytes("b")).containsExactly(0, 10, 13, -1);
      Tensor half = TestTensors.direct(1, DataType.FLOAT16);
      in.read("f16", half);
      assertThat(TestTensors.values(half)).containsExactly(1.5f);
    }
  }

  @ParameterizedTest
  @EnumSource
  void aTensorKeepsEveryBitAcrossChunksAndPages(DataType type) {
    ByteBuffer bits = CheckpointFormat.buffer(5_000_004);
    Tensor tensor = Tensor.wrap(bits, type);
    CheckpointWriter writer =
        new CheckpointWriter("replica").put("w", tensor).put("none", tensor.slice(0, 0));
    // Filled after the put, since the entry is a view. Every 16-bit pattern occurs.
    new Random(1).nextBytes(bits.array());
    for (int pattern = 0; pattern < 1 << 16; pattern++) {
      bits.putShort(2 * pattern, (short) pattern);
    }
    writer.save(folder.resolve("w"));
    try (CheckpointEntryReader file = CheckpointEntryReader.open(folder.resolve("w"), "replica");
        CheckpointEntryReader frame =
            CheckpointEntryReader.of(writer.toFrame(), "replica", "the snapshot")) {
      for (CheckpointEntryReader in : new CheckpointEntryReader[] {file, frame}) {
        ByteBuffer back = CheckpointFormat.buffer(bits.capacity());
        in.read("w", Tensor.wrap(back, type));
        in.read("none", TestTensors.direct(0, type));
        assertThat(Arrays.mismatch(back.array(), bits.array())).isEqualTo(-1);
      }
    }
  }

  @Test
  void eachKindOfBadFileHasItsOwnError() throws IOException {
    Path file = folder.resolve("state");
    assertThatThrownBy(() -> CheckpointEntryReader.open(file, "view"))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageStartingWith(file + ": there is no such checkpoint");
    assertThatThrownBy(() -> CheckpointEntryReader.open(folder, "view"))
        .hasMessageContaining("a folder");
    Files.writeString(file, "hello");
    assertThatThrownBy(() -> CheckpointEntryReader.open(file, "view"))
        .hasMessageStartingWith(file + ": it is not a gradwire checkpoint");
    everyType().save(file);
    assertThatThrownBy(() -> CheckpointEntryReader.open(file, "replica"))
        .isInstanceOf(CheckpointException.class)
        .hasMessageContaining("of a view, not of a replica");
    byte[] newer = Arrays.copyOf(Files.readAllBytes(file), CheckpointFormat.VERSION_END);
    newer[CheckpointFormat.MAGIC_BYTES] = 2;
    assertThatThrownBy(() -> of(newer))
        .hasMessageStartingWith("rank 2's view: ")
        .hasMessageContainingAll("too new", "version 2", "upgrade");
    byte[] padded = Arrays.copyOf(Files.readAllBytes(file), (int) Files.size(file) + 1);
    assertThatThrownBy(() -> of(padded)).hasMessageContaining("damaged");
  }

  @Test
  void aMissingOrMismatchedEntryIsRejectedByName() {
    CheckpointEntryReader in = of(everyType().toFrame().toByteArray());
    assertThat(in.has("x")).isFalse();
    assertThatThrownBy(() -> in.number("x")).hasMessageContaining("no entry \"x\"");
    assertThatThrownBy(() -> in.text("n")).hasMessageContaining("\"n\" holds a number, not a text");
    assertThatThrownBy(() -> in.read("f16", TestTensors.direct(1, DataType.BFLOAT16)))
        .hasMessageContaining("a FLOAT16 tensor, not a BFLOAT16 tensor");
    assertThatThrownBy(() -> in.read("f32", Tensor.wrap(new float[2])))
        .isInstanceOf(CheckpointException.class)
        .hasMessageContaining("1 elements where 2 are needed");
    in.close();
    assertThatThrownBy(() -> in.number("n")).isInstanceOf(IllegalStateException.class);
  }

  @Test
  void aBadStructureWithAValidChecksumThrowsOnlyCheckpointException() {
    byte[] good = everyType().toFrame().toByteArray();
    int refused = 0;
    for (int at = 0; at < good.length - CheckpointFormat.DIGEST_BYTES; at++) {
      for (int value : new int[] {0, 1, 3, 'n', 0x7f, 0x80, 0xff}) {
        byte[] bytes = good.clone();
        bytes[at] = (byte) value;
        Throwable thrown =
            catchThrowable(
                () -> {
                  CheckpointEntryReader in = of(withGoodChecksum(bytes));
                  in.number("n");
                  in.text("t");
                  in.bytes("b");
                  in.read("f32", Tensor.wrap(new float[1]));
                });
        if (thrown != null) {
          assertThat(thrown).as("%d at %d", value, at).isInstanceOf(CheckpointException.class);
          refused++;
        }
      }
    }
    assertThat(refused).isGreaterThan(good.length);
  }

  @Test
  void theWriterRejectsEntriesThatCouldNotBeReadBack() {
    CheckpointWriter writer = everyType();
    assertThatThrownBy(() -> writer.put("n", 1)).hasMessageContaining("already has");
    assertThatThrownBy(() -> writer.put("x".repeat(65_536), 1)).hasMessageContaining("65535");
    assertThatThrownBy(() -> writer.put("\ud800", 1)).hasMessageContaining("surrogate");
    writer.put("x".repeat(65_535), 7);
    assertThat(of(writer.toFrame().toByteArray()).number("x".repeat(65_535))).isEqualTo(7);
  }
}
