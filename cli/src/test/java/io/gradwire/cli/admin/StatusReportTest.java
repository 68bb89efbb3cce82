package io.gradwire.cli.admin;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.TrainingProgress;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class StatusReportTest {
  private static final List<CoordinatorMessage.RelayPath> PATHS =
      List.of(
          new CoordinatorMessage.RelayPath("", List.of(1, 2)),
          new CoordinatorMessage.RelayPath("[fe80::1%2]:7", List.of(4)));

  private static StatusReport report(String... sites) {
    List<CoordinatorMessage.WorkerStatus> workerStatus =
        IntStream.range(0, sites.length)
            .mapToObj(
                rank ->
                    new CoordinatorMessage.WorkerStatus(
                        new MemberInfo(rank, rank, new HostPort("host", 1), sites[rank]),
                        CoordinatorMessage.WorkerState.MEMBER,
                        new CoordinatorMessage.Progress(
                            0,
                            0,
                            0,
                            0,
                            PATHS,
                            CoordinatorMessage.LeaderReport.NONE,
                            TrainingProgress.NONE)))
            .toList();
    return new StatusReport(
        new CoordinatorMessage.Status(
            "job",
            sites.length,
            1,
            1,
            CoordinatorMessage.LeaderReport.NONE,
            workerStatus,
            List.of()));
  }

  private static CoordinatorMessage.WorkerStatus worker(
      int rank, CoordinatorMessage.WorkerState state, TrainingProgress training) {
    return new CoordinatorMessage.WorkerStatus(
        new MemberInfo(rank, rank, new HostPort("host", 1), ""),
        state,
        new CoordinatorMessage.Progress(
            0, 0, 0, 0, PATHS, CoordinatorMessage.LeaderReport.NONE, training));
  }

  @Test
  void theJobHasItsMembersLatestStepAndTheSumOfTheRatesOfThoseThatStillReport() {
    StatusReport report =
        new StatusReport(
            new CoordinatorMessage.Status(
                "job",
                4,
                1,
                1,
                CoordinatorMessage.LeaderReport.NONE,
                List.of(
                    worker(
                        0,
                        CoordinatorMessage.WorkerState.MEMBER,
                        new TrainingProgress(1200, 3, 1000)),
                    worker(
                        1,
                        CoordinatorMessage.WorkerState.MEMBER,
                        new TrainingProgress(1199, 2, 500)),
                    worker(
                        2,
                        CoordinatorMessage.WorkerState.SILENT,
                        new TrainingProgress(900, 2, 700)),
                    worker(3, CoordinatorMessage.WorkerState.JOINING, TrainingProgress.NONE)),
                List.of()));

    assertThat(report.asText())
        .contains("step 1,200, epoch 3, 1,500 samples/s")
        .containsPattern("member .* 1,199 +2 +500")
        .containsPattern("silent .* 900 +2 +0")
        .containsPattern("joining .* - +- +-");
    assertThat(report.asJson()).contains("\"step\":1200,\"epoch\":3,\"samples_per_second\":1500.0");
  }

  @Test
  void aJobWithoutAReplicaShowsNoTraining() {
    assertThat(report("").asText()).doesNotContain("step", "samples");
    assertThat(report("").asJson())
        .contains("\"step\":null,\"epoch\":null,\"samples_per_second\":null");
  }

  @Test
  void eachPairHasItsPath() {
    StatusReport report = report("", "", "", "", "");

    assertThat(report.asText().lines())
        .contains(
            "rank 0 to 1, 2: direct", "rank 0 to 3: down", "rank 3 to 4: relay [fe80::1%2]:7");
    assertThat(report.asJson())
        .contains(
            "{\"ranks\":[1,2],\"path\":\"direct\",\"relay\":null}",
            "{\"ranks\":[0,4],\"path\":\"relay\",\"relay\":\"[fe80::1%2]:7\"}");
  }

  @Test
  void theTableHasAColumnOfSitesOnlyIfAWorkerNamesOne() {
    assertThat(report("", "").asText()).doesNotContain("site");
    assertThat(
            report("east", "")
                .asText()
                .lines()
                .skip(1)
                .limit(3)
                .map(line -> line.replaceAll(".* ", "")))
        .containsExactly("site", "east", "-");
    assertThat(report("east").asJson()).containsPattern("\"site\": ?\"east\"");
  }
}
