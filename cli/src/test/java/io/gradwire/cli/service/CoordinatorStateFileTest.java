package io.gradwire.cli.service;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class CoordinatorStateFileTest {
  @Test
  void aSecondCoordinatorInThisProcessIsRefusedUntilTheFirstHasStopped(@TempDir Path folder)
      throws IOException {
    Path file = folder.resolve("new folder/job.view");
    try (ExclusiveFileLock first = CoordinatorStateFile.lock(file)) {
      assertThatThrownBy(() -> CoordinatorStateFile.lock(file))
          .hasMessageContainingAll("job.view", "in use by another coordinator");
    }
    CoordinatorStateFile.lock(file).close();
  }
}
