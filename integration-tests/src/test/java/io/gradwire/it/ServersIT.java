package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import io.gradwire.cli.process.LocalPorts;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Parameter servers in processes of their own. */
@Tag("slow")
class ServersIT {
  /** The bytes of a dense gradient of the MLP for the {@link TinyImageDataset}. */
  private static final double DENSE_BYTES = Float.BYTES * 1_077_258.0;

  @TempDir Path folder;

  @BeforeEach
  void writeImages() throws IOException {
    TinyImageDataset.write(folder);
  }

  private static double number(JsonObject report, String key) {
    return report.get(key).getAsDouble();
  }

  private static List<JsonElement> hashes(JsonObject report) {
    return report.getAsJsonArray("weights_sha256").asList();
  }

  @Test
  void syncTrainingGivesTheAllReducesBitsThoughAServerIsKilled() throws Exception {
    String flags = "--json --workers 2 --batch 8 --steps 12 --compression none";
    JsonObject reduced;
    try (TestProcess run = TestProcess.train(Map.of(), folder, flags)) {
      reduced = run.json().get(0);
    }
    try (TestProcess run =
        TestProcess.train(
            Map.of(),
            folder,
            flags + " --servers 2 --pace 200ms --state",
            folder.resolve("state").toString())) {
      run.awaitError(TestProcess.TRAINING_LINE);
      TestProcess.signal(run.server(1), "KILL");
      run.awaitError(".*server 1 exited with status 137; after a restart.*");

      JsonObject served = run.json().get(0);
      assertThat(hashes(served)).hasSize(2).isEqualTo(hashes(reduced));
      assertThat(served.get("test_loss")).isEqualTo(reduced.get("test_loss"));
      assertThat(served.toString())
          .contains("\"servers\":2,\"consistency\":\"sync\"", "\"max_lead\":0");
      // A range is sent twice if the kill happens during the measured steps.
      assertThat(
              List.of(number(served, "bytes_per_step"), number(served, "bytes_received_per_step")))
          .allSatisfy(bytes -> assertThat(bytes).isBetween(DENSE_BYTES, 1.2 * DENSE_BYTES));
      run.assertNoProcessIsLeft();
    }
  }

  /** The workers have no coordinator and no master, and so listen on no port. */
  @Test
  void workersThatOnlyDialTrainAtTheirOwnSpeedsAndTheServerStopsOnSigterm() throws Exception {
    String address = "127.0.0.1:" + LocalPorts.findFree();
    String flags =
        "--json --consistency async --batch 16 --steps 30 --compression topk:density=0.01 --pace"
            + " 0ms,1s";
    IntFunction<Map<String, String>> rank =
        number -> Map.of("GRADWIRE_SERVERS", address, "WORLD_SIZE", "2", "RANK", "" + number);
    try (TestProcess server =
            TestProcess.gradwire(TestProcess.FAST_START_VARIABLES, "server --bind " + address);
        TestProcess fast = TestProcess.train(rank.apply(0), folder, flags);
        TestProcess slow = TestProcess.train(rank.apply(1), folder, flags)) {
      server.awaitOutput(".* listens on " + address + " .*");

      JsonObject report = fast.json().get(0);
      assertThat(slow.output()).isEmpty();
      assertThat(hashes(report)).hasSize(2).containsOnly(hashes(report).get(0));
      assertThat(number(report, "steps")).isEqualTo(30);
      assertThat(number(report, "max_lead")).isGreaterThan(1);
      assertThat(number(report, "test_accuracy")).isGreaterThan(0.8);
      assertThat(number(report, "bytes_per_step")).isBetween(DENSE_BYTES / 1000, DENSE_BYTES / 20);

      TestProcess.signal(server.handle(), "TERM");
      assertThat(server.awaitStatus()).isEqualTo(143);
      assertThat(server.errors()).doesNotContain("ERROR", "\tat ");
    }
  }

  @Test
  void aJobStopsWhenItLosesAServerThatHasNoState() throws Exception {
    String script = "echo $GRADWIRE_SERVERS $GRADWIRE_CONSISTENCY >&2; exec sleep 1000";
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "launch --workers 2 --servers 1 --consistency ssp:3 -- bash -c",
            script)) {
      run.awaitError("127.0.0.1:\\d+ ssp:3");
      TestProcess.signal(run.server(0), "KILL");

      assertThat(run.awaitStatus()).isEqualTo(1);
      assertThat(run.errors())
          .containsPattern("server 0 exited with status 137 .*--state.* the job has stopped");
      run.assertNoProcessIsLeft();
    }
  }

  @Test
  void aJobStopsWhenAServerDiesAgainAfterFiveRestartsInARow() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "launch --workers 1 --servers 1 --state",
            folder.resolve("state").toString(),
            "--",
            "sleep",
            "1000")) {
      for (int kill = 0; kill < 6; kill++) {
        run.awaitError(".*server 0 is process .*");
        TestProcess.signal(run.server(0), "KILL");
      }

      assertThat(run.awaitStatus()).isEqualTo(1);
      assertThat(run.errors())
          .containsPattern("status 137 after 5 restarts in a row .* the job has stopped");
      run.assertNoProcessIsLeft();
    }
  }

  @Test
  void theLoadTestsSumIsExactThoughItsServerIsKilled() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "bench crowd --json --clients 30 --kills 1 --pushes 8")) {
      JsonObject report = run.json().get(0);
      assertThat(report.toString())
          .contains("\"kills\":1", "\"wrong\":0,\"exact\":true")
          .containsPattern("\"life\":1,[^}]*\"heap_mib\":\\d");
      assertThat(number(report, "applied"))
          .isEqualTo(number(report, "acknowledged"))
          .isGreaterThan(2 * 30 * 8);
    }
  }

  @Test
  void theBenchmarkCountsDenseTrafficBothWays() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "bench servers --json --servers 2 --bytes 100000 -n 2 -w 1")) {
      JsonObject row = run.json().get(0);
      assertThat(number(row, "wrong")).isZero();
      assertThat(List.of(number(row, "bytes_sent"), number(row, "bytes_received")))
          .allSatisfy(bytes -> assertThat(bytes).isBetween(200_000.0, 204_000.0));
    }
  }
}
