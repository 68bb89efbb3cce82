package io.gradwire.experiments.bench;

import io.gradwire.cli.common.FlagChecks;
import picocli.CommandLine.Option;

/** The flags that say how often a benchmark repeats each measurement. */
final class RepetitionOptions {
  @Option(
      names = {"-n", "--iters"},
      paramLabel = "N",
      description = "Timed repetitions of each measurement (default: ${DEFAULT-VALUE}).")
  int timed;

  @Option(
      names = {"-w", "--warmup_iters"},
      paramLabel = "N",
      description = "Untimed warm-up repetitions before those (default: ${DEFAULT-VALUE}).")
  int warmUps;

  RepetitionOptions(int timed, int warmUps) {
    this.timed = timed;
    this.warmUps = warmUps;
  }

  void requireAtMost(int limit) {
    FlagChecks.requireInRange("-n", timed, 1, limit);
    FlagChecks.requireInRange("-w", warmUps, 0, limit);
  }
}
