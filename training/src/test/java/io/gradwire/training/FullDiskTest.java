package io.gradwire.training;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Tensor;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Simulates a full disk with a process whose files are limited to 8 KiB. */
class FullDiskTest {
  @Test
  @DisabledOnOs(value = OS.WINDOWS, disabledReason = "it has no ulimit")
  void aFullDiskIsAClearErrorAndLeavesNoFile(@TempDir Path folder) throws Exception {
    Process child =
        new ProcessBuilder(
                "bash",
                "-c",
                "ulimit -f 8 && exec \"$@\"",
                "bash",
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:-UsePerfData",
                "-cp",
                System.getProperty("java.class.path"),
                FullDiskTest.class.getName(),
                folder.toString())
            .redirectErrorStream(true)
            .start();
    String output = new String(child.getInputStream().readAllBytes(), UTF_8);
    assertThat(child.waitFor()).as(output).isZero();
    assertThat(folder).isEmptyDirectory();
  }

  public static void main(String[] args) {
    ActivationOptions options = ActivationOptions.of("aqsgd");
    long[] ids = LongStream.range(0, 20).toArray();
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair =
              fixture.open(options, options.memoryBytes(0).folder(Path.of(args[0])))) {
            assertThatThrownBy(() -> pair.sendActivations(ChannelFixture.visit(0, ids), ids))
                .isInstanceOf(UncheckedIOException.class)
                .hasMessageContainingAll(args[0], "if the disk is full");
            assertThatThrownBy(() -> pair.up().receive(Tensor.wrap(ChannelFixture.visit(0, ids))))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContaining("if the disk is full");
          }
        });
  }
}
