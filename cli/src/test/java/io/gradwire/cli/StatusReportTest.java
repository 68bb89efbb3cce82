package io.gradwire.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.settings.Endpoint;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class StatusReportTest {
  private static StatusReport report(String... sites) {
    List<Control.Row> rows =
        IntStream.range(0, sites.length)
            .mapToObj(
                rank ->
                    new Control.Row(
                        new Applicant(rank, rank, new Endpoint("host", 1), sites[rank]),
                        "member",
                        new Control.Progress(0, 0, 0, 0)))
            .toList();
    return new StatusReport(new Control.Status("job", sites.length, 1, 1, rows));
  }

  @Test
  void theTableHasAColumnOfSitesOnlyIfAWorkerNamesOne() {
    assertThat(report("", "").asText()).doesNotContain("site");
    assertThat(report("east", "").asText().lines().skip(1).map(line -> line.replaceAll(".* ", "")))
        .containsExactly("site", "east", "-");
    assertThat(report("east").asJson()).containsPattern("\"site\": ?\"east\"");
  }
}
