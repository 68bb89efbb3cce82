package io.gradwire.cli;

import static java.util.Objects.requireNonNullElse;

import io.gradwire.cli.internal.wan.AllReduces;
import io.gradwire.cli.internal.wan.Sweep;
import io.gradwire.cli.internal.wan.SweepRun;
import io.gradwire.cli.internal.wan.Training;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Quantities;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "wan",
    sortOptions = false,
    description =
        "Benchmark training and all-reduce for each combination (cell) of link, worker count and spec, and write CSV files and an HTML report. Run the same command again to resume.")
final class WanCommand implements Callable<Integer> {
  private static final List<String> USUAL_LINKS =
      List.of("20mbit,50ms", "100mbit,50ms", "500mbit,50ms");
  private static final List<String> USUAL_SPECS = List.of("none", "dgc", "local");
  private static final List<String> USUAL_ALL_REDUCE_SPECS = List.of("none", "dgc");
  private static final int USUAL_STEPS = 100;
  private static final Duration USUAL_BUDGET = Duration.ofSeconds(6);
  private static final Duration LONGEST = Duration.ofDays(365);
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

  @Option(names = "--steps", paramLabel = "N", description = "Steps in a training run (default: 100).")
  @Nullable Integer steps;

  @Option(
      names = "--budget",
      paramLabel = "TIME",
      description =
          "Shorten a training run if sending its bytes would take longer than this (default: 6s, or no"
              + " limit with --steps).")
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

  @Option(
      names = {"-b", "--minbytes"},
      paramLabel = "SIZE",
      description = "The smallest size to all-reduce (default: 4K, or --maxbytes if that is less).")
  @Nullable String first;

  @Option(
      names = {"-e", "--maxbytes"},
      paramLabel = "SIZE",
      description = "The largest size to all-reduce (default: 1M, or --minbytes if that is more).")
  @Nullable String last;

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
      description = "The time limit for each cell (default: 3m plus four times its estimated time).")
  @Nullable String timeout;

  @Option(names = "--json", description = "Print one JSON object for each cell.")
  boolean json;

  private volatile boolean running;

  @Override
  public Integer call() throws InterruptedException {
    CellWorkers launcher =
        new CellWorkers(
            timeout == null
                ? null
                : Checks.time("--timeout", timeout, Duration.ofMillis(1), LONGEST));
    Sweep sweep = sweep();
    sweep.cells().forEach(CellWorkers::job);
    int all = sweep.cells().size();
    PrintWriter output = spec.commandLine().getOut();
    PrintWriter err = spec.commandLine().getErr();
    try (SweepRun run = new SweepRun(sweep, out)) {
      if (run.done() > 0) {
        err.printf(
            Locale.ROOT, "gradwire: %s already holds %d of the %d cells%n", out, run.done(), all);
      }
      running = true;
      Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(launcher, err)));
      try (SweepProgress progress = new SweepProgress(output, err, json, run.done(), all)) {
        run.run(launcher, progress);
      } catch (CancellationException e) {
        // The JVM is shutting down, so the signal determines the exit status.
        return 1;
      } finally {
        running = false;
      }
      if (!json) {
        output.println(run.summary());
      }
      if (run.done() < all) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "%d of %d cells have failed; run the same command to try those again",
                all - run.done(),
                all));
      }
      return 0;
    }
  }

  private void stop(CellWorkers launcher, PrintWriter err) {
    if (running) {
      launcher.stop();
      Bar.printOver(err, err, "gradwire: stopping; run the same command to resume the sweep");
    }
  }

  private Sweep sweep() {
    if (only != null && !only.equals("train") && !only.equals("allreduce")) {
      throw new IllegalArgumentException("--only is \"" + only + "\"; write train or allreduce");
    }
    boolean trains = !"allreduce".equals(only);
    boolean reduces = !"train".equals(only);
    for (String flag : !trains ? TRAINING_FLAGS : !reduces ? ALL_REDUCE_FLAGS : List.<String>of()) {
      if (spec.commandLine().getParseResult().hasMatchedOption(flag)) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "%s has no effect with --only %s; leave out one of the two",
                flag,
                only));
      }
    }
    if (workers != null) {
      if (workers.isEmpty()) {
        throw new IllegalArgumentException("--workers holds no number; write 2,4");
      }
      workers.forEach(count -> Checks.within("--workers", count, 2, Settings.MAX_SIZE));
    }
    return new Sweep(
            name,
            requireNonNullElse(links, USUAL_LINKS),
            workers,
            requireNonNullElse(specs, trains ? USUAL_SPECS : USUAL_ALL_REDUCE_SPECS),
            trains ? training() : null,
            reduces ? allReduces() : null)
        .under(System.getenv());
  }

  private Training training() {
    Duration usualBudget = steps == null ? USUAL_BUDGET : null;
    return new Training(
        data,
        Checks.within("--steps", requireNonNullElse(steps, USUAL_STEPS), 1, 1_000_000_000),
        budget == null
            ? usualBudget
            : Checks.time("--budget", budget, Duration.ofMillis(1), LONGEST),
        Checks.within("--points", points, 1, 1000),
        seed);
  }

  private AllReduces allReduces() {
    long to = last == null ? 1 << 20 : Quantities.bytes("-e", last);
    long from = first == null ? Math.min(4096, to) : Quantities.bytes("-b", first);
    return new AllReduces(
        from,
        last == null ? Math.max(from, to) : to,
        Checks.within("-f", factor, 2, 1 << 20),
        Checks.within("-n", calls, 1, 10_000_000));
  }
}
