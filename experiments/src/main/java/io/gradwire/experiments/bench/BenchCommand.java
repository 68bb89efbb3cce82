package io.gradwire.experiments.bench;

import io.gradwire.experiments.bench.accuracy.AccuracySweepCommand;
import io.gradwire.experiments.bench.crowd.ServerLoadCommand;
import io.gradwire.experiments.bench.wan.WanSweepCommand;
import picocli.CommandLine.Command;

/** The command {@code gradwire bench}, which groups the benchmarks. */
@Command(
    name = "bench",
    description = "Run a benchmark.",
    subcommands = {
      WanSweepCommand.class,
      AccuracySweepCommand.class,
      AllReduceBenchmarkCommand.class,
      ShardingBenchmarkCommand.class,
      KernelBenchmarkCommand.class,
      ServerBenchmarkCommand.class,
      ServerLoadCommand.class
    })
public final class BenchCommand {}
