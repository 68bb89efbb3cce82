package io.gradwire.testkit.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class SimulationTest {
  private static void assertKeptEveryPromise(List<Simulation.Run> runs) {
    for (Simulation.Run run : runs) {
      assertThat(run.violation())
          .as(
              "replay with: bin/gradwire simulate --replay %d%n%s%n",
              run.seed(), String.join("\n", run.story()))
          .isNull();
    }
  }

  @Test
  void noScheduleBreaksAPromise() {
    List<Simulation.Run> runs =
        LongStream.range(0, 1500).parallel().mapToObj(Simulation::run).toList();

    assertKeptEveryPromise(runs);
    assertThat(runs)
        .filteredOn(run -> run.stoppedBy() == null && run.views() > 2)
        .as("jobs that outlived several views")
        .hasSizeGreaterThan(500);
    assertThat(runs)
        .filteredOn(
            run ->
                run.story().stream()
                    .anyMatch(line -> line.matches(".*sub-group reached its end in view [3-9]")))
        .as("sub-groups that outlived several views")
        .hasSizeGreaterThan(25);
  }

  @Test
  void aJobOutlivesACrashAtEveryOneOfItsMessages() {
    LongStream.range(0, 1000)
        .filter(
            seed -> {
              Scenario job = Scenario.draw(new SplittableRandom(seed));
              return job.isElastic()
                  && !job.embedded()
                  && job.size() == 3
                  && job.founders() == 3
                  && job.rounds() < 14;
            })
        .limit(4)
        .forEach(
            seed -> {
              long messages = Simulation.crashAt(seed, Simulation.NO_CRASH).messages();
              List<Simulation.Run> runs =
                  LongStream.range(0, messages)
                      .parallel()
                      .mapToObj(message -> Simulation.crashAt(seed, message))
                      .toList();
              assertThat(runs)
                  .hasSizeGreaterThan(100)
                  .allSatisfy(
                      run -> {
                        assertThat(run.story()).anyMatch(line -> line.endsWith("crashes"));
                        assertThat(run.violation()).as("%s", run.story()).isNull();
                        assertThat(run.stoppedBy()).as("%s", run.story()).isNull();
                      });
            });
  }

  @Test
  void aSeedReplaysExactly() {
    LongStream.range(0, 50)
        .forEach(seed -> assertThat(Simulation.run(seed)).isEqualTo(Simulation.run(seed)));
  }
}
