package io.gradwire.experiments.data;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.zip.GZIPOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class MnistFolderLoaderTest {
  private static final byte[] IMAGES =
      HexFormat.of().parseHex("00000803" + "00000002" + "00000001" + "00000002" + "00ff" + "3366");
  private static final byte[] LABELS = HexFormat.of().parseHex("00000801" + "00000002" + "0719");

  @TempDir Path folder;

  private static byte[] gzip(byte[] bytes) throws IOException {
    ByteArrayOutputStream packed = new ByteArrayOutputStream();
    try (OutputStream out = new GZIPOutputStream(packed)) {
      out.write(bytes);
    }
    return packed.toByteArray();
  }

  private void writeAll(String name, boolean gzipped) throws IOException {
    for (String split : List.of("train", name.startsWith("emnist") ? "test" : "t10k")) {
      Files.write(
          folder.resolve(String.format(Locale.ROOT, name, split, "images", 3)),
          gzipped ? gzip(IMAGES) : IMAGES);
      Files.write(
          folder.resolve(String.format(Locale.ROOT, name, split, "labels", 1)),
          gzipped ? gzip(LABELS) : LABELS);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "%s-%s-idx%d-ubyte, false",
    "%s-%s-idx%d-ubyte.gz, true",
    "%s-%s-idx%d-ubyte.gz, false",
    "%s-%s.idx%d-ubyte, true",
    "emnist-letters-%s-%s-idx%d-ubyte.gz, true"
  })
  void readsTheFilesUnderTheNamesTheyComeWith(String name, boolean gzipped) throws IOException {
    writeAll(name, gzipped);
    Files.write(folder.resolve("._train-images-idx3-ubyte"), new byte[9]);

    ClassificationTask task = MnistFolderLoader.load(folder);

    float[] row = new float[2];
    task.test().source().readFeatures(1, row);
    // The pixels 0, 255, 51 and 102 have the mean 102 and the deviation 95.41.
    assertThat(row).containsExactly(new float[] {-51 / 95.41f, 0}, within(1e-4f));
    assertThat(task.train().source().label(0)).isEqualTo(7);
    assertThat(task.widths()).containsExactly(2, 1024, 1024, 26);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aFileCutOffAnywhereIsRefusedByName(boolean gzipped) throws IOException {
    writeAll("%s-%s-idx%d-ubyte", false);
    byte[] whole = gzipped ? gzip(IMAGES) : IMAGES;
    for (int size = 0; size < whole.length; size++) {
      Files.write(folder.resolve("t10k-images-idx3-ubyte"), Arrays.copyOf(whole, size));
      assertThatThrownBy(() -> MnistFolderLoader.load(folder), "size %d", size)
          .hasMessageContainingAll("t10k-images-idx3-ubyte is cut off", "download it again");
    }
  }

  @ParameterizedTest
  @CsvSource({
    "train-images-idx3-ubyte, 3c68746d6c3e, is not an IDX file",
    "train-images-idx3-ubyte, 000008037fffffff7fffffff7fffffff, more than the limit",
    "train-images-idx3-ubyte, 00000803ffffffffffffffff00000001, announces no data",
    "train-images-idx3-ubyte, 00000801000000020102, must be images",
    "train-labels-idx1-ubyte, 000008010000000107, one label for each",
    "train-labels-idx1-ubyte, 0000080100000002070707, goes on after",
    "t10k-images-idx3-ubyte, 000008020000000200000003010203040506, test images have 3",
    "other-train-images-idx3-ubyte, 00, several data sets"
  })
  void aWrongFileSaysWhatIsWrong(String name, String bytes, String message) throws IOException {
    writeAll("%s-%s-idx%d-ubyte", true);
    Files.write(folder.resolve(name), HexFormat.of().parseHex(bytes));
    assertThatThrownBy(() -> MnistFolderLoader.load(folder))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(message);
  }

  @Test
  void aMissingFileIsNamed() throws IOException {
    writeAll("%s-%s-idx%d-ubyte", false);
    Files.delete(folder.resolve("t10k-labels-idx1-ubyte"));
    assertThatThrownBy(() -> MnistFolderLoader.load(folder))
        .hasMessageContaining("has no t10k-labels-idx1-ubyte");
  }
}
