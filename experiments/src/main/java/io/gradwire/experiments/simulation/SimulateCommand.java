package io.gradwire.experiments.simulation;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.experiments.simulation.FaultSimulation.ScheduleResult;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.function.LongFunction;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire simulate}. */
@Command(
    name = "simulate",
    sortOptions = false,
    description = "Test a protocol on a simulated clock and network, with seeded random faults.")
public final class SimulateCommand implements Callable<Integer> {
  private static final int BATCH = 5000;
  private static final int MAX_LISTED = 10;
  private static final int MAX_WORKERS = 512;

  @Spec CommandSpec spec;

  @Option(
      names = "--protocol",
      paramLabel = "NAME",
      description =
          "collectives, or server for the parameter server's protocol (default: collectives).")
  String protocol = "collectives";

  @Option(
      names = "--schedules",
      paramLabel = "N",
      description = "How many seeds to run (default: 100000).")
  int schedules = 100_000;

  @Option(
      names = "--workers",
      paramLabel = "N",
      description = "For collectives: the workers of every job (default: 2 to 5, by the seed).")
  @Nullable Integer workers;

  @Option(names = "--seed", paramLabel = "N", description = "The first seed (default: 0).")
  long firstSeed;

  @Option(
      names = "--replay",
      paramLabel = "SEED",
      description = "Run one seed, and print its faults, changes of membership and errors.")
  @Nullable Long replay;

  @Override
  public Integer call() {
    FlagChecks.requireInRange("--schedules", schedules, 1, Integer.MAX_VALUE);
    boolean isServer = protocol.equals("server");
    if (!isServer && !protocol.equals("collectives")) {
      throw new IllegalArgumentException(
          "--protocol is \"" + protocol + "\"; use collectives or server");
    }
    LongFunction<ScheduleResult> simulation = simulation(isServer);
    // Silence the logs, which would report thousands of simulated evictions.
    System.setProperty("org.slf4j.simpleLogger.log.io.gradwire.internal", "off");
    System.setProperty("org.slf4j.simpleLogger.log.io.gradwire.server", "off");
    PrintWriter out = spec.commandLine().getOut();
    if (replay != null) {
      ScheduleResult run = simulation.apply(replay);
      run.eventLog().forEach(out::println);
      return run.violation() == null ? 0 : 1;
    }
    Map<String, Integer> endings = new TreeMap<>();
    long work = 0;
    long changes = 0;
    int violations = 0;
    for (long done = 0; done < schedules; ) {
      long next = Math.min(schedules, done + BATCH);
      for (ScheduleResult run :
          LongStream.range(done, next)
              .parallel()
              .mapToObj(i -> simulation.apply(firstSeed + i))
              .toList()) {
        work += run.work();
        changes += run.changes();
        if (run.violation() == null) {
          endings.merge(
              run.stoppedBy() != null
                  ? "stopped with an error, since " + run.stoppedBy()
                  : isServer ? "reached their end" : "reached their last round",
              1,
              Integer::sum);
        } else if (violations++ < MAX_LISTED) {
          out.printf(
              Locale.ROOT,
              "seed %d: %s; see it with %s--replay %d%n",
              run.seed(),
              run.violation(),
              isServer ? "--protocol server " : workers != null ? "--workers " + workers + " " : "",
              run.seed());
        }
      }
      done = next;
      spec.commandLine().getErr().printf(Locale.ROOT, "%,d of %,d%n", done, schedules);
    }
    out.printf(
        Locale.ROOT,
        isServer
            ? "%,d schedules, with %,d acknowledged pushes and %,d restarts of servers%n"
            : "%,d schedules, with %,d rounds in %,d views%n",
        schedules,
        work,
        changes);
    endings.forEach((ending, count) -> out.printf(Locale.ROOT, "%,9d %s%n", count, ending));
    out.printf(Locale.ROOT, "%,9d broke a promise%n", violations);
    return violations == 0 ? 0 : 1;
  }

  private LongFunction<ScheduleResult> simulation(boolean isServer) {
    if (workers == null) {
      return (isServer ? FaultSimulation.SERVER : FaultSimulation.COLLECTIVES)::run;
    }
    if (isServer) {
      throw new IllegalArgumentException(
          "--workers is for collectives; leave out that or --protocol");
    }
    int count = FlagChecks.requireInRange("--workers", workers, 2, MAX_WORKERS);
    return seed -> FaultSimulation.runCollectives(seed, count);
  }
}
