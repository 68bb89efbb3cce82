package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.simulation.FaultSimulation.COLLECTIVES;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.simulation.FaultSimulation;
import io.gradwire.experiments.simulation.FaultSimulation.ScheduleResult;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class CollectivesSimulationTest {
  private static void assertKeptEveryPromise(List<ScheduleResult> scheduleResults) {
    for (ScheduleResult scheduleResult : scheduleResults) {
      assertThat(scheduleResult.violation())
          .as(
              "replay with: bin/gradwire simulate --replay %d%n%s%n",
              scheduleResult.seed(), String.join("\n", scheduleResult.eventLog()))
          .isNull();
    }
  }

  @Test
  void theFirstHundredSchedulesBreakNoPromise() {
    assertKeptEveryPromise(LongStream.range(0, 100).parallel().mapToObj(COLLECTIVES::run).toList());
  }

  @Test
  @Tag("slow")
  void noScheduleBreaksAPromise() {
    List<ScheduleResult> scheduleResults =
        LongStream.range(0, 1500).parallel().mapToObj(COLLECTIVES::run).toList();

    assertKeptEveryPromise(scheduleResults);
    assertThat(scheduleResults)
        .filteredOn(
            scheduleResult -> scheduleResult.stoppedBy() == null && scheduleResult.changes() > 2)
        .as("jobs that outlived several views")
        .hasSizeGreaterThan(500);
    assertThat(scheduleResults)
        .filteredOn(
            scheduleResult ->
                scheduleResult.eventLog().stream()
                    .anyMatch(line -> line.matches(".*wing.*complete in view [3-9]")))
        .as("sub-groups that outlived several views")
        .hasSizeGreaterThan(25);
  }

  @Test
  @Tag("slow")
  void aJobOutlivesACrashAtEveryOneOfItsMessages() {
    LongStream.range(0, 1000)
        .filter(
            seed -> {
              CollectivesScenario job = CollectivesScenario.draw(new SplittableRandom(seed));
              return job.isElastic()
                  && !job.embedded()
                  && job.subgroupSize() == 0
                  && job.size() == 3
                  && job.initialWorkers() == 3
                  && job.rounds() < 14;
            })
        .limit(4)
        .forEach(
            seed -> {
              long messages = COLLECTIVES.crashAt(seed, FaultSimulation.NO_CRASH).instants();
              List<ScheduleResult> scheduleResults =
                  LongStream.range(0, messages)
                      .parallel()
                      .mapToObj(message -> COLLECTIVES.crashAt(seed, message))
                      .toList();
              assertThat(scheduleResults)
                  .hasSizeGreaterThan(100)
                  .allSatisfy(
                      scheduleResult -> {
                        assertThat(scheduleResult.eventLog())
                            .anyMatch(line -> line.endsWith("crashes"));
                        assertThat(scheduleResult.violation())
                            .as("%s", scheduleResult.eventLog())
                            .isNull();
                        assertThat(scheduleResult.stoppedBy())
                            .as("%s", scheduleResult.eventLog())
                            .isNull();
                      });
            });
  }

  @Test
  @Tag("slow")
  void manyMembersFinishTheirRoundsAcrossLosses() {
    ScheduleResult result = FaultSimulation.runCollectives(0, 32);

    assertThat(result.violation()).isNull();
    assertThat(result.stoppedBy()).isNull();
    assertThat(result.changes()).isGreaterThan(2);
  }

  /**
   * In the first, a restarted rank 0 joins the running job before its voters dial it. In the
   * second, a voter with a short log is at a higher term than the only others that are left.
   */
  @ParameterizedTest
  @ValueSource(longs = {9031, 22_700})
  void rareElectionsEndWithACoordinator(long seed) {
    ScheduleResult result = COLLECTIVES.run(seed);

    assertKeptEveryPromise(List.of(result));
    assertThat(result.stoppedBy()).isNull();
  }

  @Test
  void aSeedReplaysExactly() {
    LongStream.range(0, 50)
        .forEach(seed -> assertThat(COLLECTIVES.run(seed)).isEqualTo(COLLECTIVES.run(seed)));
  }
}
