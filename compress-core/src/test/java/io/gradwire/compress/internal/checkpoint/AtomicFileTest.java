package io.gradwire.compress.internal.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Tensor;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The files that remain when a save fails, is overtaken by another writer or is killed. */
class AtomicFileTest {
  private static final int LENGTH = 1 << 18;

  @TempDir Path folder;
  private Path file;

  @BeforeEach
  void setUpFile() {
    file = folder.resolve("state");
  }

  private static CheckpointWriter step(long step) {
    return new CheckpointWriter("replica").put("step", step);
  }

  private long savedStep() {
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, "replica")) {
      return in.number("step");
    }
  }

  private List<Path> files() {
    try (Stream<Path> listing = Files.list(folder)) {
      return listing.toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Path leftover(String target) {
    try {
      return Files.createFile(folder.resolve("." + target + ".0123456789abcdef.tmp"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Test
  void aWriterThatIsNotConfirmedChangesNothing() {
    step(1).save(file);
    Path leftover = leftover("state");
    RuntimeException evicted = new IllegalStateException("evicted");
    Runnable confirmation =
        () -> {
          assertThat(files()).as("the new bytes are written first").hasSize(3);
          throw evicted;
        };
    assertThatThrownBy(() -> step(2).save(file, confirmation)).isSameAs(evicted);
    assertThat(files()).containsExactlyInAnyOrder(file, leftover);
    assertThat(savedStep()).isEqualTo(1);
  }

  @Test
  void aWriterThatFrozeAfterConfirmingCannotReplaceANewerFile() {
    assertThatThrownBy(() -> step(1).save(file, () -> step(2).save(file)))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContainingAll(file.toString(), "another writer");
    assertThat(savedStep()).isEqualTo(2);
    assertThat(files()).containsExactly(file);
  }

  @Test
  void aWriterKeepsTheTemporaryFileOfASuccessorThatStartedAfterItsListing() {
    step(1).save(file, () -> leftover("state"));
    assertThat(files()).hasSize(2);
  }

  @Test
  void aSaveDeletesOnlyLeftoverTemporaryFilesOfItsOwnTarget() {
    leftover("state");
    Path neighbour = leftover("state.1");
    step(1).save(file);
    assertThat(files()).containsExactlyInAnyOrder(file, neighbour);
  }

  @Test
  void anInterruptedThreadSavesAndRestoresAndStaysInterrupted() {
    file = folder.resolve("new/folders/state");
    Thread.currentThread().interrupt();
    try {
      step(3).save(file);
      assertThat(savedStep()).isEqualTo(3);
    } finally {
      assertThat(Thread.interrupted()).isTrue();
    }
  }

  @Test
  void anOpenCheckpointOutlivesItsReplacement() {
    step(1).save(file);
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, "replica")) {
      step(2).save(file);
      assertThat(in.number("step")).isEqualTo(1);
    }
  }

  @Test
  void aPathThatCannotBeWrittenIsNamedWithTheCause() {
    step(1).save(file);
    assertThatThrownBy(() -> step(2).save(folder))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContainingAll(folder.toString(), "it is a folder");
    assertThatThrownBy(() -> step(2).save(file.resolve("below")))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContainingAll(file.resolve("below").toString(), "in the way");
    assertThat(savedStep()).isEqualTo(1);
    assertThat(files()).containsExactly(file);
  }

  /** Saves until it is killed, and prints each step that it has saved. */
  static final class Saver {
    private Saver() {}

    public static void main(String[] args) {
      float[] weights = new float[LENGTH];
      // Printing fails once the test's JVM is gone, which ends this process too.
      for (int step = 1; !System.out.checkError(); step++) {
        Arrays.fill(weights, step);
        step(step).put("w", Tensor.wrap(weights)).save(Path.of(args[0]));
        System.out.println("saved " + step);
      }
    }
  }

  @Test
  void aProcessKilledWhileSavingLeavesAWholeFile() throws Exception {
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    String classpath = System.getProperty("java.class.path");
    for (int saves = 1; saves <= 4; saves++) {
      Process saver =
          new ProcessBuilder(java, "-cp", classpath, Saver.class.getName(), file.toString())
              .redirectErrorStream(true)
              .start();
      try (BufferedReader output = saver.inputReader()) {
        assertThat(output.lines().anyMatch(("saved " + saves)::equals)).isTrue();
        while (files().size() == 1 && saver.isAlive()) {
          Thread.onSpinWait();
        }
        assertThat(saver.isAlive()).isTrue();
        saver.destroyForcibly();
      } finally {
        saver.destroyForcibly().waitFor();
      }
      try (CheckpointEntryReader in = CheckpointEntryReader.open(file, "replica")) {
        float[] weights = new float[LENGTH];
        in.read("w", Tensor.wrap(weights));
        assertThat(in.number("step")).isGreaterThanOrEqualTo(saves);
        assertThat(weights[0]).isEqualTo(weights[LENGTH - 1]).isEqualTo((float) in.number("step"));
      }
    }
    step(0).save(file);
    assertThat(files()).containsExactly(file);
  }
}
