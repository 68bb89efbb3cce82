package io.gradwire.experiments.soak;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.launch.SiteAssignment;
import io.gradwire.compress.Compression;
import io.gradwire.training.adapter.SgdMomentum;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire soak}. */
@Command(
    name = "soak",
    sortOptions = false,
    description = "Kill, freeze and restart real workers, and check every result.")
public final class SoakCommand implements Callable<Integer> {
  private static final int MAX_WORKERS = 64;
  private static final SgdMomentum DEFAULT_MOMENTUM = SgdMomentum.of(0.9, false);

  @Spec CommandSpec spec;

  @Option(names = "--workers", paramLabel = "N", description = "Worker processes (default: 4).")
  int workers = 4;

  @Option(
      names = "--min-members",
      paramLabel = "N",
      description =
          "The fewest workers that may continue, less than --workers (default: 2, or 1 of 2"
              + " workers).")
  @Nullable Integer minMembers;

  @Option(
      names = "--sites",
      paramLabel = "N",
      description = "Divide the workers among N sites; consecutive ranks share one.")
  @Nullable Integer siteCount;

  @Option(
      names = "--duration",
      paramLabel = "TIME",
      description = "How long to inject faults (default: 10m).")
  String duration = "10m";

  @Option(
      names = "--seed",
      paramLabel = "N",
      description = "The seed for the faults and their targets (default: a random one).")
  long seed = ThreadLocalRandom.current().nextInt(1_000_000);

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "The compression of the reducer's rounds (default: dgc).")
  String compression = "dgc";

  @Option(
      names = "--peer-timeout",
      paramLabel = "TIME",
      description = "How long a worker may send nothing before it is evicted (default: 2s).")
  String peerTimeout = "2s";

  @Option(
      names = "--separate-coordinator",
      description =
          "Run the coordinator in a process of its own, as with 2 workers, and kill more workers at"
              + " once (default: the workers elect it).")
  boolean separateCoordinator;

  @Option(names = "--json", description = "Print the report as one JSON object.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    SoakPlan plan = plan();
    SiteAssignment sites = siteCount == null ? null : new SiteAssignment(siteCount, workers);
    PrintWriter err = spec.commandLine().getErr();
    SoakReport report;
    try (SoakProcesses processes = new SoakProcesses(plan, sites)) {
      err.println("gradwire: seed " + seed + "; the coordinator is at " + processes.coordinator());
      report = new SoakRunner(plan, processes, err).run();
    }
    spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
    if (!report.result().passed()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the soak failed: %s; please report it with --seed %d and the log above",
              String.join("; ", report.result().findings()),
              seed));
    }
    return 0;
  }

  private SoakPlan plan() {
    FlagChecks.requireInRange("--workers", workers, 2, MAX_WORKERS);
    return new SoakPlan(
        workers,
        FlagChecks.requireInRange(
            "--min-members",
            minMembers == null ? Math.min(2, workers - 1) : minMembers,
            1,
            workers - 1),
        FlagChecks.parseDuration(
            "--duration", duration, Duration.ofSeconds(1), Duration.ofDays(30)),
        seed,
        DEFAULT_MOMENTUM.fillIn(Compression.parse(compression)),
        FlagChecks.parseDuration(
            "--peer-timeout", peerTimeout, Duration.ofMillis(500), Duration.ofMinutes(1)),
        separateCoordinator || workers < 3);
  }
}
