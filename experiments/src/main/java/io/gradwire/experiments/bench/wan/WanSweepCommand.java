package io.gradwire.experiments.bench.wan;

import static java.util.Objects.requireNonNullElse;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.experiments.report.ConsoleProgressBar;
import io.gradwire.internal.settings.WorkerSettings;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire bench wan}. */
@Command(
    name = "wan",
    sortOptions = false,
    description =
        "Benchmark training and all-reduce for each combination (cell) of link, worker count and"
            + " spec, and write CSV files and an HTML report. Run the same command again to"
            + " resume.")
public final class WanSweepCommand implements Callable<Integer> {
  private static final List<String> DEFAULT_LINKS =
      List.of("20mbit,50ms", "100mbit,50ms", "500mbit,50ms");
  private static final List<String> DEFAULT_SPECS = List.of("none", "dgc", "local");
  private static final List<String> DEFAULT_ALL_REDUCE_SPECS = List.of("none", "dgc");
  private static final int DEFAULT_STEPS = 100;
  private static final Duration DEFAULT_BUDGET = Duration.ofSeconds(6);
  private static final Duration MAX_DURATION = Duration.ofDays(365);
  private static final List<String> TRAINING_FLAGS =
      List.of("--data", "--steps", "--budget", "--points", "--seed");
  private static final List<String> ALL_REDUCE_FLAGS = List.of("-b", "-e", "-f", "-n");

  @Spec CommandSpec spec;

  @Option(
      names = "--out",
      paramLabel = "DIR",
      description = "The sweep's folder, to write to and resume from (default: wan-sweep).")
  Path out = Path.of("wan-sweep");

  @Option(
      names = "--name",
      paramLabel = "TEXT",
      description = "The report's title, and the first column of the CSV files.")
  String name = "WAN sweep";

  @Option(
      names = "--link",
      paramLabel = "LINK",
      description =
          "A link to emulate, such as 100mbit,50ms. Repeat it for more (default: 20, 100 and 500"
              + " Mbit/s at 50 ms).")
  @Nullable List<String> links;

  @Option(
      names = "--workers",
      paramLabel = "N",
      split = ",",
      description =
          "The numbers of processes on each link (default: 2, and also 4 on the middle link).")
  @Nullable List<Integer> workers;

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "A spec to compare. Repeat it for more (default: none, dgc and local).")
  @Nullable List<String> specs;

  @Option(
      names = "--only",
      paramLabel = "KIND",
      description = "train or allreduce (default: both).")
  @Nullable String only;

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "A folder of MNIST-style IDX files (default: WordNet's definitions).")
  @Nullable Path data;

  @Option(
      names = "--steps",
      paramLabel = "N",
      description = "Steps in a training run (default: 100).")
  @Nullable Integer steps;

  @Option(
      names = "--budget",
      paramLabel = "TIME",
      description =
          "Shorten a training run if sending its bytes would take longer than this (default: 6s, or"
              + " no limit with --steps).")
  @Nullable String budget;

  @Option(
      names = "--points",
      paramLabel = "N",
      description = "The maximum number of times to measure a run's test accuracy (default: 4).")
  int points = 4;

  @Option(
      names = "--seed",
      paramLabel = "N",
      description = "The seed for the initial weights and the example order (default: 1).")
  long seed = 1;

  @Mixin SizeRangeOptions sizeRange;

  @Option(
      names = {"-f", "--stepfactor"},
      paramLabel = "N",
      description = "The factor between one size and the next (default: 16).")
  int factor = 16;

  @Option(
      names = {"-n", "--iters"},
      paramLabel = "N",
      description = "Timed calls of each size (default: 5).")
  int calls = 5;

  @Option(
      names = "--timeout",
      paramLabel = "TIME",
      description =
          "The time limit for each cell (default: 3m plus four times its estimated time).")
  @Nullable String timeout;

  @Option(names = "--json", description = "Print one JSON object for each cell.")
  boolean json;

  private volatile boolean running;

  @Override
  public Integer call() throws InterruptedException {
    ProcessCellLauncher launcher =
        new ProcessCellLauncher(
            timeout == null
                ? null
                : FlagChecks.parseDuration(
                    "--timeout", timeout, Duration.ofMillis(1), MAX_DURATION));
    SweepPlan sweep = createSweep();
    sweep.cells().forEach(ProcessCellLauncher::createJob);
    int totalCells = sweep.cells().size();
    PrintWriter output = spec.commandLine().getOut();
    PrintWriter err = spec.commandLine().getErr();
    try (SweepRunner run = new SweepRunner(sweep, out)) {
      if (run.doneCount() > 0) {
        err.printf(
            Locale.ROOT,
            "gradwire: %s already holds %d of the %d cells%n",
            out,
            run.doneCount(),
            totalCells);
      }
      running = true;
      Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(launcher, err)));
      try {
        run.run(launcher, output, err, json);
      } catch (CancellationException e) {
        // The JVM is shutting down, so the signal determines the exit status.
        return 1;
      } finally {
        running = false;
      }
      if (!json) {
        output.println(run.summary());
      }
      if (run.doneCount() < totalCells) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "%d of %d cells have failed; run the same command to try those again",
                totalCells - run.doneCount(),
                totalCells));
      }
      return 0;
    }
  }

  private void stop(ProcessCellLauncher launcher, PrintWriter err) {
    if (running) {
      launcher.stop();
      ConsoleProgressBar.printAbove(
          err, err, "gradwire: stopping; run the same command to resume the sweep");
    }
  }

  private SweepPlan createSweep() {
    if (only != null && !only.equals("train") && !only.equals("allreduce")) {
      throw new IllegalArgumentException("--only is \"" + only + "\"; write train or allreduce");
    }
    boolean trains = !"allreduce".equals(only);
    boolean reduces = !"train".equals(only);
    if (only != null) {
      FlagChecks.rejectFlags(
          spec.commandLine().getParseResult(),
          trains ? ALL_REDUCE_FLAGS : TRAINING_FLAGS,
          "has no effect with --only " + only + "; leave out one of the two");
    }
    if (workers != null) {
      if (workers.isEmpty()) {
        throw new IllegalArgumentException("--workers holds no number; write 2,4");
      }
      workers.forEach(
          count -> FlagChecks.requireInRange("--workers", count, 2, WorkerSettings.MAX_SIZE));
    }
    return new SweepPlan(
            name,
            requireNonNullElse(links, DEFAULT_LINKS),
            workers,
            requireNonNullElse(specs, trains ? DEFAULT_SPECS : DEFAULT_ALL_REDUCE_SPECS),
            trains ? trainingBenchmark() : null,
            reduces ? allReduceBenchmark() : null)
        .withEnvironment(System.getenv());
  }

  private TrainingSweep trainingBenchmark() {
    Duration defaultBudget = steps == null ? DEFAULT_BUDGET : null;
    return new TrainingSweep(
        data,
        FlagChecks.requireInRange(
            "--steps", requireNonNullElse(steps, DEFAULT_STEPS), 1, 1_000_000_000),
        budget == null
            ? defaultBudget
            : FlagChecks.parseDuration("--budget", budget, Duration.ofMillis(1), MAX_DURATION),
        FlagChecks.requireInRange("--points", points, 1, 1000),
        seed);
  }

  private AllReduceSweep allReduceBenchmark() {
    SizeRangeOptions.SizeRange sizes = sizeRange.parse(1 << 20);
    return new AllReduceSweep(
        sizes.from(),
        sizes.to(),
        FlagChecks.requireInRange("-f", factor, 2, 1 << 20),
        FlagChecks.requireInRange("-n", calls, 1, 10_000_000));
  }
}
