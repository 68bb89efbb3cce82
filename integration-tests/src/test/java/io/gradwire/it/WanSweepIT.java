package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** {@code bench wan} with real workers. */
@Tag("slow")
class WanSweepIT {
  @TempDir Path folder;

  private TestProcess sweep(String flags) throws IOException {
    return TestProcess.gradwire(
        TestProcess.FAST_START_VARIABLES,
        "bench wan --json --workers 2 --link 1gbit,1ms --compression dgc --steps 4 --points 2 -e 4K"
            + flags,
        "--data",
        folder.toString(),
        "--out",
        folder.resolve("sweep").toString());
  }

  @Test
  void aSweepThatMissesItsDeadlinesAndIsThenKilledResumesWhereItWas() throws Exception {
    TinyImageDataset.write(folder);
    try (TestProcess hasty = sweep(" --timeout 1ms")) {
      assertThat(hasty.awaitStatus()).isEqualTo(1);
      assertThat(hasty.errors()).contains("did not end within 1ms", "2 of 2 cells have failed");
    }

    try (TestProcess killed = sweep("")) {
      killed.awaitOutput(".*\"kind\":\"train\".*\"status\":\"done\".*");
      // A frozen worker keeps the second cell running for as long as the test needs.
      ProcessHandle worker = killed.awaitChild();
      TestProcess.signal(worker, "STOP");
      try (TestProcess rival = sweep("")) {
        assertThat(rival.awaitStatus()).isEqualTo(2);
        assertThat(rival.errors()).contains("in use by a sweep that is running");
      }
      killed.awaitChild();
      killed.handle().destroyForcibly();
      killed.awaitStatus();
      TestProcess.signal(worker, "CONT");
      killed.assertNoProcessIsLeft();
    }

    try (TestProcess resumed = sweep("")) {
      assertThat(resumed.json())
          .map(cell -> cell.get("status").getAsString() + " " + cell.get("resumed"))
          .containsExactly("done true", "done false");
    }
    assertThat(Files.readAllLines(folder.resolve("sweep/curves.csv"))).hasSize(3);
    assertThat(folder.resolve("sweep/allreduce.csv")).content().contains(",dgc,done,4096,");
    assertThat(folder.resolve("sweep/report.html"))
        .content()
        .contains("Chart.js v", "\"step_ms\":");
  }
}
