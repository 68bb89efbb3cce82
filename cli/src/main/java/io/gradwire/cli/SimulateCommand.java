package io.gradwire.cli;

import io.gradwire.testkit.internal.Simulation;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "simulate",
    sortOptions = false,
    description =
        "Run the protocol on a modelled clock and network, under faults drawn from seeds.")
final class SimulateCommand implements Callable<Integer> {
  private static final int BATCH = 5000;
  private static final int MAX_LISTED = 10;

  @Spec CommandSpec spec;

  @Option(
      names = "--schedules",
      paramLabel = "N",
      description = "How many seeds to run (default: 100000).")
  int schedules = 100_000;

  @Option(names = "--seed", paramLabel = "N", description = "The first seed (default: 0).")
  long first;

  @Option(
      names = "--replay",
      paramLabel = "SEED",
      description = "Run one seed, and print its faults, views and errors.")
  @Nullable Long replay;

  @Override
  public Integer call() {
    Checks.within("--schedules", schedules, 1, Integer.MAX_VALUE);
    // Thousands of simulated evictions are no news.
    System.setProperty("org.slf4j.simpleLogger.log.io.gradwire.internal", "off");
    PrintWriter out = spec.commandLine().getOut();
    if (replay != null) {
      Simulation.Run run = Simulation.run(replay);
      run.story().forEach(out::println);
      return run.violation() == null ? 0 : 1;
    }
    Map<String, Integer> endings = new TreeMap<>();
    long rounds = 0;
    long views = 0;
    int broken = 0;
    for (long done = 0; done < schedules; ) {
      long next = Math.min(schedules, done + BATCH);
      for (Simulation.Run run :
          LongStream.range(done, next)
              .parallel()
              .mapToObj(i -> Simulation.run(first + i))
              .toList()) {
        rounds += run.rounds();
        views += run.views();
        if (run.violation() == null) {
          endings.merge(
              run.stoppedBy() == null
                  ? "reached their last round"
                  : "stopped with an error, since " + run.stoppedBy(),
              1,
              Integer::sum);
        } else if (broken++ < MAX_LISTED) {
          out.printf(
              "seed %d: %s; see it with --replay %d%n", run.seed(), run.violation(), run.seed());
        }
      }
      done = next;
      spec.commandLine().getErr().printf(Locale.ROOT, "%,d of %,d%n", done, schedules);
    }
    out.printf(
        Locale.ROOT, "%,d schedules, with %,d rounds in %,d views%n", schedules, rounds, views);
    endings.forEach((ending, count) -> out.printf(Locale.ROOT, "%,9d %s%n", count, ending));
    out.printf(Locale.ROOT, "%,9d broke a promise%n", broken);
    return broken == 0 ? 0 : 1;
  }
}
