package io.gradwire.experiments.data;

import static java.nio.charset.StandardCharsets.UTF_16LE;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TextDatasetTest {
  @TempDir Path folder;

  private static float[] sample(ExampleSet examples, int index) {
    float[] row = new float[examples.source().features() + 1];
    examples.source().readFeatures(examples.ids()[index], row);
    row[row.length - 1] = examples.source().label(examples.ids()[index]);
    return row;
  }

  @Test
  void aSampleIsBytesOfUtf8AndTheEndIsHeldOut() throws IOException {
    TextDataset text = TextDataset.of(Files.writeString(folder.resolve("text"), "éx\nyéabcd"), 3);
    assertThat(text.train().size()).isEqualTo(2);
    assertThat(sample(text.train(), 0)).containsExactly(195, 169, 'x', '\n');
    assertThat(sample(text.train(), 1)).containsExactly('\n', 'y', 195, 169);
    assertThat(sample(text.test(), 0)).containsExactly(169, 'a', 'b', 'c');
  }

  @Test
  void aTextIsTheSameWhicheverSystemSavedIt() throws IOException {
    String unix = " é \n\nb".repeat(100_000);
    String windows = unix.replace("\n", "\r\n");
    TextDataset plain = TextDataset.of(Files.writeString(folder.resolve("unix"), unix), 1000);

    for (byte[] bytes :
        List.of(
            windows.getBytes(UTF_8),
            unix.replace('\n', '\r').getBytes(UTF_8),
            ("\uFEFF" + unix).getBytes(UTF_8),
            ("\uFEFF" + windows).getBytes(UTF_8),
            ("\uFEFF" + windows).getBytes(UTF_16LE))) {
      TextDataset text =
          TextDataset.of(Files.write(Files.createTempFile(folder, "saved", ""), bytes), 1000);
      assertThat(text.train().size()).isEqualTo(plain.train().size());
      assertThat(sample(text.train(), 0)).isEqualTo(sample(plain.train(), 0));
      assertThat(text.checksum()).isEqualTo(plain.checksum());
    }
  }

  @Test
  void anUnusableTextFileIsRefusedWithItsCause() throws IOException {
    Path file = folder.resolve("text");
    assertThatThrownBy(() -> TextDataset.of(file, 4)).hasMessageContaining("does not exist");
    assertThatThrownBy(() -> TextDataset.of(folder, 4)).hasMessageContaining("is a folder");
    for (int size : new int[] {0, 1, 8}) {
      Files.write(file, new byte[size]);
      assertThatThrownBy(() -> TextDataset.of(file, 4))
          .hasMessageContainingAll("holds " + size + " bytes", "take 9");
    }
  }

  @Test
  void aFileBeyondTwoGigabytesIsSampledToItsEnd() throws IOException {
    Path file = folder.resolve("sparse");
    try (RandomAccessFile sparse = new RandomAccessFile(file.toFile(), "rw")) {
      sparse.seek((3L << 30) - 999);
      sparse.write("z".repeat(1000).getBytes(StandardCharsets.US_ASCII));
    }
    ExampleSet test = TextDataset.of(file, 8).test();
    assertThat(sample(test, 0)).containsOnly(0);
    assertThat(sample(test, test.size() - 1)).containsOnly('z');
  }

  @Test
  void fewerSamplesLeaveTheTestSetAloneAndNoSplitsOverlap() {
    TextDataset whole = TextDataset.wordNet(64);
    TextDataset tuning = whole.withValidationSplit().limitedTo(1024);
    assertThat(whole.limitedTo(1024).checksum())
        .isEqualTo(whole.checksum())
        .isNotEqualTo(tuning.checksum());
    assertThat(
            Stream.of(tuning.train(), tuning.test(), whole.test())
                .flatMapToInt(set -> IntStream.of(set.ids()))
                .distinct())
        .hasSize(1024 + 512 + 512);
  }
}
