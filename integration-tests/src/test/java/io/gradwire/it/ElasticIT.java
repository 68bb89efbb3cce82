package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Tests groups that survive the loss of members. A peer timeout of an hour checks that recovery
 * does not wait for it.
 */
@Tag("slow")
class ElasticIT {
  @TempDir Path folder;

  @Test
  void withASeparateCoordinatorTheGroupSurvivesRankZeroAndReadmitsIt() throws Exception {
    try (ElasticJobFixture job = new ElasticJobFixture(folder, true, "1h")) {
      job.startCoordinator();
      List<TestProcess> workers = job.startWorkers();

      TestProcess.signal(workers.get(0).handle(), "KILL");
      ElasticJobFixture.awaitCount(workers.subList(1, 3), "1, 2");

      JsonObject status = job.status();
      assertThat(status.toString())
          .contains("\"job\":\"counting\",\"view\":2,\"members\":2,\"size\":3,\"min_members\":2");
      assertThat(status.getAsJsonArray("workers").asList())
          .extracting(JsonElement::getAsJsonObject)
          .allSatisfy(
              row ->
                  assertThat(row.keySet())
                      .contains(
                          "address", "round", "bytes_sent", "bytes_received", "round_trip_ms"))
          .extracting(row -> row.get("rank") + " " + row.get("state").getAsString())
          .containsExactly("1 member", "2 member");

      List<TestProcess> all = List.of(job.startWorker(0), workers.get(1), workers.get(2));
      ElasticJobFixture.awaitCount(all, "0, 1, 2");
      job.finish(all);
    }
  }

  @Test
  void aFrozenWorkerIsEvictedAndRejoinsWhenItWakes() throws Exception {
    try (ElasticJobFixture job = new ElasticJobFixture(folder, true, "3s")) {
      job.startCoordinator();
      List<TestProcess> workers = job.startWorkers();

      TestProcess.signal(workers.get(2).handle(), "STOP");
      ElasticJobFixture.awaitCount(workers.subList(0, 2), "0, 1");
      TestProcess.signal(workers.get(2).handle(), "CONT");

      workers.get(2).awaitError(".*was evicted.* joins again");
      ElasticJobFixture.awaitCount(workers, "0, 1, 2");
      job.finish(workers);
    }
  }

  @Test
  void theGroupContinuesWithoutItsCoordinatorAndARestartedOneHandlesALoss() throws Exception {
    try (ElasticJobFixture job = new ElasticJobFixture(folder, true, "1h")) {
      TestProcess coordinator = job.startCoordinator();
      List<TestProcess> workers = job.startWorkers();
      try (TestProcess rival =
          TestProcess.gradwire("coordinator localhost:0 --state", "" + job.stateFile())) {
        assertThat(rival.awaitStatus()).isEqualTo(2);
        assertThat(rival.errors()).contains(job.stateFile() + " is in use by another coordinator");
      }

      TestProcess.signal(coordinator.handle(), "KILL");
      coordinator.awaitStatus();
      workers.get(0).skipErrors();
      workers.get(0).awaitError("round \\d+");
      workers.get(0).awaitError("round \\d+");

      job.startCoordinator();
      TestProcess.signal(workers.get(1).handle(), "KILL");
      List<TestProcess> survivors = List.of(workers.get(0), workers.get(2));
      ElasticJobFixture.awaitCount(survivors, "0, 2");
      job.finish(survivors);
      assertThat(survivors).allSatisfy(run -> assertThat(run.errors()).doesNotContain("evicted"));
    }
  }

  @Test
  void withNoSeparateCoordinatorTheGroupSurvivesRankZeroAndReadmitsIt() throws Exception {
    try (ElasticJobFixture job = new ElasticJobFixture(folder, false, "1h")) {
      List<TestProcess> workers = job.startWorkers();
      try (TestProcess status = TestProcess.gradwire("status --timeout 1m " + job.address())) {
        assertThat(String.join("\n", status.output()))
            .startsWith("job \"counting\": view 1, 3 of 3 members (at least 2), round ")
            .containsPattern("rank +address +state +round +bytes sent +bytes received +round trip")
            .containsPattern("2 +127.0.0.1:\\d+ +member( +[\\d,]+){3} +(-|[\\d.]+ ms)")
            .contains("Rank 0 is the coordinator, and ranks 0, 1, 2 vote");
      }

      TestProcess.signal(workers.get(0).handle(), "KILL");

      ElasticJobFixture.awaitCount(workers.subList(1, 3), "1, 2");

      List<TestProcess> all = List.of(job.startWorker(0), workers.get(1), workers.get(2));
      ElasticJobFixture.awaitCount(all, "0, 1, 2");
      job.finish(all);
    }
  }

  @Test
  void aShortSoakFindsNothingAndLeavesNoProcess() throws Exception {
    try (TestProcess run = TestProcess.gradwire("soak --duration 15s --json")) {
      run.awaitError(".* round \\d+: .*");

      JsonObject report = run.json().get(0);
      assertThat(report.toString())
          .contains("\"wrong\":0,\"differing\":0,\"stale\":0,\"hangs\":0,\"failures\":0");
      assertThat(report.get("results").getAsLong()).isGreaterThan(report.get("rounds").getAsLong());
      assertThat(report.get("checkpoints").getAsLong()).isPositive();
      assertThat(report.getAsJsonObject("pauses").keySet())
          .containsExactly("killed", "terminated", "long_frozen");
      run.assertNoProcessIsLeft();
    }
  }
}
