package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests a donor whose heap has no room for a copy of the model that it sends to a joiner. */
@Tag("slow")
class JoinerMemoryIT {
  @TempDir Path folder;

  private TestProcess launch(Path temporaryFolder) throws Exception {
    List<String> program =
        new ArrayList<>(
            TestProcess.javaCommand(TightHeapProgram.class, folder.resolve("stop").toString()));
    program.addAll(1, List.of("-Xmx192m", "-Xmn4m", "-Djava.io.tmpdir=" + temporaryFolder));
    return TestProcess.gradwire(
        TestProcess.FAST_START_VARIABLES,
        "launch --workers 2 --min-members 1 --restarts 1 --",
        program.toArray(String[]::new));
  }

  @Test
  void theJoinerGetsTheModelThroughATemporaryFileAndFinishTakesLittleHeap() throws Exception {
    try (TestProcess run = launch(folder)) {
      List<String> weights = run.output();

      assertThat(run.errors()).doesNotContain("OutOfMemoryError", "rank 0 exited");
      assertThat(weights).hasSize(2).containsOnly(weights.get(0));
      assertThat(folder).isEmptyDirectory();
      assertThat(Pattern.compile("finish kept (-?\\d+) bytes").matcher(run.errors()).results())
          .hasSize(2)
          .allSatisfy(kept -> assertThat(Long.parseLong(kept.group(1))).isLessThan(2_600_000));
    }
  }

  @Test
  void withoutATemporaryFolderTheJoinerIsRejectedAndTheDonorContinues() throws Exception {
    try (TestProcess run = launch(Files.createFile(folder.resolve("not-a-folder")))) {
      run.awaitError(".*GroupLostException: cannot join: rank 0 .* set java.io.tmpdir .*");
      Files.createFile(folder.resolve("stop"));

      assertThat(run.output()).hasSize(1);
      assertThat(run.errors()).doesNotContain("OutOfMemoryError", "rank 0 exited");
    }
  }
}
