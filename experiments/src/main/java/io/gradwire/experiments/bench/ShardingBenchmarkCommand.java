package io.gradwire.experiments.bench;

import io.gradwire.Communicator;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.launch.WorkerLaunchOptions;
import io.gradwire.compress.Compression;
import io.gradwire.training.ShardingOptions;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "sharding",
    sortOptions = false,
    description =
        "Compare a sharded step under ZeRO++ with one in fp16: the bytes between sites, and the"
            + " time.")
final class ShardingBenchmarkCommand implements Callable<Integer> {
  private static final int MAX_LAYERS = 1000;
  private static final int MAX_STEPS = 1_000_000;

  @Spec CommandSpec spec;
  @Mixin WorkerLaunchOptions group;

  @Option(
      names = "--parameters",
      paramLabel = "N",
      description = "The number of model parameters (default: 4000000).")
  int parameters = 4_000_000;

  @Option(
      names = "--layers",
      paramLabel = "N",
      description = "The number of layers, all of equal size (default: 4).")
  int layers = 4;

  @Option(
      names = "--weights",
      paramLabel = "SPEC",
      description = "The compression of ZeRO++'s weight gathers (default: int8).")
  String weights = ShardingOptions.defaults().weights().toString();

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "The compression of ZeRO++'s gradients (default: int4:feedback=false).")
  String gradients = ShardingOptions.defaults().gradients().toString();

  @Mixin RepetitionOptions steps = new RepetitionOptions(5, 3);

  @Option(names = "--json", description = "Print one JSON object for each scheme.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    ShardingOptions zeroPlusPlus =
        ShardingOptions.defaults()
            .weights(FlagChecks.parseShardingSpec(weights))
            .gradients(FlagChecks.parseShardingSpec(gradients));
    Compression fp16 = Compression.parse("fp16");
    ShardingOptions plain =
        ShardingOptions.defaults().weights(fp16).gradients(fp16).secondCopy(false);
    FlagChecks.requireInRange("--layers", layers, 1, MAX_LAYERS);
    FlagChecks.requireInRange("--parameters", parameters, layers, 1_000_000_000);
    steps.requireAtMost(MAX_STEPS);
    if (group.startsWorkers()) {
      return group.createJob().runSameCommand(spec);
    }
    try (Communicator world = group.join()) {
      AllReduceBenchmarkCommand.requireAllMembers(world);
      ShardingBenchmarkResult baseline = measure(world, plain);
      ShardingBenchmarkResult timing = measure(world, zeroPlusPlus);
      AllReduceBenchmarkCommand.requireAllMembers(world);
      if (world.view().isLeader()) {
        PrintWriter out = spec.commandLine().getOut();
        if (json) {
          out.println(asJson("fp16", plain, world, baseline, baseline));
          out.println(asJson("zero++", zeroPlusPlus, world, timing, baseline));
        } else {
          print(out, world, baseline, timing);
        }
      }
    }
    return 0;
  }

  private ShardingBenchmarkResult measure(Communicator world, ShardingOptions options) {
    return ShardingBenchmarkResult.measure(
        world, options, layers, parameters / layers, steps.warmUps, steps.timed);
  }

  private void print(
      PrintWriter out,
      Communicator world,
      ShardingBenchmarkResult baseline,
      ShardingBenchmarkResult timing) {
    out.printf(
        Locale.ROOT,
        "# %d ranks, %,d parameters in %d layers; bytes are a worker's in a step%n",
        world.size(),
        parameters / layers * layers,
        layers);
    out.println("# scheme  between sites      all bytes  forward ms  backward ms   step ms");
    out.println(asRow("fp16", baseline));
    out.println(asRow("zero++", timing));
    out.println(
        timing.siteBytes() > 0
            ? String.format(
                Locale.ROOT,
                "# ZeRO++ sends %.2f times less between sites",
                (double) baseline.siteBytes() / timing.siteBytes())
            : "# nothing crossed between sites; pass --sites 2, or set GRADWIRE_SITE");
  }

  private static String asRow(String scheme, ShardingBenchmarkResult timing) {
    return String.format(
        Locale.ROOT,
        "%8s %,14d %,14d %11.1f %12.1f %9.1f",
        scheme,
        timing.siteBytes(),
        timing.wireBytes(),
        timing.forwardMs(),
        timing.backwardMs(),
        timing.stepMs());
  }

  private JsonLine asJson(
      String scheme,
      ShardingOptions options,
      Communicator world,
      ShardingBenchmarkResult timing,
      ShardingBenchmarkResult baseline) {
    return new JsonLine()
        .put("scheme", scheme)
        .put("weights_spec", options.weights().toString())
        .put("spec", options.gradients().toString())
        .put("second_copy", options.secondCopy())
        .put("workers", world.size())
        .put("parameters", parameters / layers * layers)
        .putAll(timing)
        .put("site_ratio", (double) baseline.siteBytes() / timing.siteBytes());
  }
}
