package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests {@code train} with stops, resumes and lost workers. */
@Tag("slow")
class TrainingIT {
  @TempDir Path folder;

  @BeforeEach
  void writeImages() throws IOException {
    TinyImageDataset.write(folder);
  }

  private TestProcess train(String flags, String... more) throws IOException {
    return TestProcess.train(Map.of(), folder, "--batch 8 " + flags, more);
  }

  private JsonObject report(String flags, String... more) throws Exception {
    try (TestProcess run = train("--json " + flags, more)) {
      assertThat(run.json()).hasSize(1);
      return run.json().get(0);
    }
  }

  private static List<JsonElement> hashes(JsonObject report) {
    return report.getAsJsonArray("weights_sha256").asList();
  }

  @Test
  void tenStepsAndTenMoreEqualTwentyAndOtherWorkersCanGoOnFromThere() throws Exception {
    String checkpoint = folder.resolve("checkpoint").toString();
    // With local updates, a save also resets the weights to the shared ones.
    JsonObject straight =
        report(
            "--workers 2 --steps 20 --checkpoint-every 10 --checkpoint",
            folder.resolve("straight").toString());

    JsonObject first = report("--workers 2 --steps 20 --stop-at 10 --checkpoint", checkpoint);
    JsonObject rest = report("--workers 2 --steps 20 --checkpoint", checkpoint);
    JsonObject alone = report("--steps 25 --checkpoint", checkpoint);

    assertThat(first.toString()).contains("\"steps\":10,\"first_step\":0");
    assertThat(rest.toString()).contains("\"steps\":20,\"first_step\":10");
    assertThat(hashes(rest)).isEqualTo(hashes(straight)).isNotEqualTo(hashes(first));
    assertThat(alone.toString()).contains("\"workers\":1", "\"steps\":25,\"first_step\":20");
  }

  /**
   * The slow link makes the run last beyond its first progress line. Two workers then leave a group
   * whose minimum is two, so it cannot finish until one of them has rejoined.
   */
  @ParameterizedTest
  @CsvSource({"local, the group", "dgc, 'the group, and handed its residuals to a member'"})
  void terminatedWorkersLeaveAreRestartedAndEndWithTheSameWeights(String spec, String left)
      throws Exception {
    try (TestProcess run =
        train(
            "--workers 3 --min-members 2 --restarts 1 --link 1gbit,200ms --steps 50 --compression",
            spec)) {
      run.awaitError(TestProcess.TRAINING_LINE);
      TestProcess.signal(run.worker(0), "TERM");
      run.awaitError(".*Rank 0 has left " + left);
      TestProcess.signal(run.worker(1), "TERM");

      assertThat(String.join("\n", run.output()))
          .containsOnlyOnce("the same on every worker")
          .containsPattern("50 steps.* on [23] x batch 8");
      assertThat(run.errors())
          .contains("rank 0 exited with status 143; after restart 1 of 1")
          .containsPattern("Rank [01] has the running group's model")
          .doesNotContain("\tat ");
      run.assertNoProcessIsLeft();
    }
  }
}
