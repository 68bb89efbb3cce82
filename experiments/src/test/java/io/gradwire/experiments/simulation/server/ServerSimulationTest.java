package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.simulation.FaultSimulation.SERVER;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.simulation.FaultSimulation;
import io.gradwire.experiments.simulation.FaultSimulation.ScheduleResult;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.LongFunction;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ServerSimulationTest {
  private static List<ScheduleResult> runWithoutViolations(
      LongStream numbers, LongFunction<ScheduleResult> schedule) {
    List<ScheduleResult> runs = numbers.parallel().mapToObj(schedule).toList();
    for (ScheduleResult run : runs) {
      assertThat(run.violation())
          .as(
              "seed %d, for bin/gradwire simulate --protocol server --replay%n%s%n",
              run.seed(), String.join("\n", run.eventLog()))
          .isNull();
    }
    return runs;
  }

  private static long countRunsWithEvent(List<ScheduleResult> runs, String event) {
    return runs.stream()
        .filter(run -> run.eventLog().stream().anyMatch(line -> line.contains(event)))
        .count();
  }

  @Test
  void noScheduleBreaksAPromise() {
    List<ScheduleResult> runs = runWithoutViolations(LongStream.range(0, 150), SERVER::run);
    assertThat(runs)
        .filteredOn(run -> run.stoppedBy() == null && run.changes() > 0 && run.work() > 10)
        .as("jobs that outlived a server")
        .hasSizeGreaterThan(25);
    assertThat(countRunsWithEvent(runs, "has the state of version"))
        .as("jobs with a joiner")
        .isGreaterThan(5);
    assertThat(countRunsWithEvent(runs, "was dropped"))
        .as("jobs that dropped a replica")
        .isPositive();
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  @Tag("slow")
  void aJobSurvivesACrashAtEveryMessageAndWrite(boolean sync) {
    long seed =
        LongStream.range(0, 100_000)
            .filter(
                each -> {
                  ServerScenario job = ServerScenario.draw(new SplittableRandom(each));
                  return job.consistency().isSync() == sync
                      && job.servers() == (sync ? 2 : 1)
                      && job.initialMembers() == 2
                      && job.joiners() == 0
                      && job.steps() == 4
                      && job.recordsPerSnapshot() < 8
                      && !job.large()
                      && !job.restores();
                })
            .findFirst()
            .orElseThrow();
    long instants = SERVER.crashAt(seed, FaultSimulation.NO_CRASH).instants();
    List<ScheduleResult> runs =
        runWithoutViolations(
            LongStream.range(0, instants), instant -> SERVER.crashAt(seed, instant));
    assertThat(runs).hasSizeGreaterThan(50).allMatch(run -> run.stoppedBy() == null);
    assertThat(runs).filteredOn(run -> run.changes() > 0).hasSizeGreaterThan(20);
  }

  @Test
  void aSeedReplaysExactly() {
    LongStream.range(0, 10)
        .forEach(seed -> assertThat(SERVER.run(seed)).isEqualTo(SERVER.run(seed)));
  }
}
