package io.gradwire.experiments.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.RunAttempt;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class CheckpointLossDetectorTest {
  @TempDir Path folders;

  private Path write(long step, int rank) throws IOException {
    Path folder = Files.createDirectories(CheckpointLossDetector.folderOf(folders, rank));
    CheckpointId id = new CheckpointId(new RunAttempt(1, 1, 1), step, 2);
    return Files.createFile(folder.resolve(id.file(rank).name()));
  }

  @Test
  void aCompleteCheckpointMayBeDeletedOnlyOnceALaterOneIsComplete() throws IOException {
    CheckpointLossDetector watch = new CheckpointLossDetector(folders, 2);
    Path first = write(1, 0);
    write(1, 1);
    assertThat(watch.check()).isEmpty();

    Path second = write(2, 0);
    write(2, 1);
    Files.delete(first);
    assertThat(watch.check()).isEmpty();
    assertThat(watch.completedCount()).isEqualTo(2);

    write(3, 0);
    Files.delete(second);
    assertThat(watch.check()).contains("the complete checkpoint of round 2 is lost");
  }
}
