package io.gradwire.experiments.bench;

import io.gradwire.Communicator;
import io.gradwire.View;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.launch.WorkerLaunchOptions;
import io.gradwire.compress.Compression;
import io.gradwire.experiments.bench.wan.SizeRangeOptions;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.adapter.SgdMomentum;
import io.gradwire.transport.internal.UnitParser;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "allreduce",
    sortOptions = false,
    description = "Time all-reduces of growing size, with the flags and columns of nccl-tests.")
final class AllReduceBenchmarkCommand implements Callable<Integer> {
  private static final String HEADER =
      """
      #       size        count   type  redop  root         time     algbw     busbw  #wrong         wire
      #        (B)   (elements)                             (us)    (GB/s)    (GB/s)                  (B)
      """;

  private static final int MAX_SIZES = 10_000;
  private static final SgdMomentum DEFAULT_MOMENTUM = SgdMomentum.of(0.9, false);

  @Spec CommandSpec spec;
  @Mixin WorkerLaunchOptions group;

  @Mixin SizeRangeOptions sizeRange;

  @Option(
      names = {"-f", "--stepfactor"},
      paramLabel = "N",
      description = "The factor between one size and the next (default: 4).")
  int factor = 4;

  @Option(
      names = {"-i", "--stepbytes"},
      paramLabel = "SIZE",
      description = "A fixed increment between sizes, in place of --stepfactor.")
  @Nullable String increment;

  @Mixin RepetitionOptions calls = new RepetitionOptions(20, 5);

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "Time a reducer with this compression (default: none).")
  String compression = "none";

  @Option(names = "--cold", description = "Do not warm up the JIT compiler first.")
  boolean cold;

  @Option(names = "--json", description = "Print one JSON object for each size.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    Compression codec = DEFAULT_MOMENTUM.fillIn(Compression.parse(compression));
    List<Long> sizes = sizes();
    calls.requireAtMost(10_000_000);
    if (group.startsWorkers()) {
      return group.createJob().runSameCommand(spec);
    }
    long wrong = 0;
    try (Communicator world = group.join()) {
      if (!cold && world.size() > 1) {
        JitWarmUp.run(world, codec, Collections.max(sizes) / Float.BYTES);
      }
      PrintWriter out = spec.commandLine().getOut();
      requireAllMembers(world);
      if (!json && world.view().isLeader()) {
        out.printf(Locale.ROOT, "# %d ranks, compression %s%n", world.size(), codec);
        HEADER.lines().forEach(out::println);
      }
      for (long size : sizes) {
        AllReduceBenchmarkResult timing =
            AllReduceBenchmarkResult.measure(
                world, codec, (int) (size / Float.BYTES), calls.warmUps, calls.timed);
        requireAllMembers(world);
        if (world.view().isLeader()) {
          out.println(
              json
                  ? asJson(timing, codec, GroupCommunicator.of(world).settings())
                  : asRow(timing, codec));
        }
        wrong += timing.wrong();
      }
    }
    if (wrong > 0) {
      throw new IllegalStateException(
          wrong
              + " elements were wrong; this is a bug in gradwire or a hardware fault, so please"
              + " report it");
    }
    return 0;
  }

  /**
   * Fails unless all workers are members. An elastic group would continue after a loss, but its
   * times and sums would then be those of a smaller group.
   */
  static void requireAllMembers(Communicator world) {
    View view = world.view();
    if (view.isJoining() || view.members().size() < world.size()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "a benchmark needs all %d workers from start to end, and the members have changed to"
                  + " %s; run it again",
              world.size(),
              view.members()));
    }
  }

  private List<Long> sizes() {
    SizeRangeOptions.SizeRange range = sizeRange.parse(8 << 20);
    long from = range.from();
    long to = range.to();
    long step = increment == null ? 0 : Math.min(to, UnitParser.parseBytes("-i", increment));
    FlagChecks.requireInRange("-f", factor, step > 0 || from == to ? 1 : 2, 1 << 20);
    List<Long> sizes = new ArrayList<>();
    for (long size = from; size <= to; size = step > 0 ? size + step : size * Math.max(2, factor)) {
      sizes.add(size);
      FlagChecks.requireInRange("the number of sizes", sizes.size(), 1, MAX_SIZES);
    }
    return sizes;
  }

  private static String asRow(AllReduceBenchmarkResult timing, Compression codec) {
    return String.format(
        Locale.ROOT,
        "%12d %12d %6s %6s %5d %12.1f %9.4f %9.4f %7d %12.0f",
        timing.bytes(),
        timing.bytes() / Float.BYTES,
        "float",
        codec.name().equals("none") ? "sum" : "avg",
        -1,
        timing.micros(),
        timing.algorithmBandwidth(),
        timing.busBandwidth(),
        timing.wrong(),
        timing.wireBytes());
  }

  private static String asJson(
      AllReduceBenchmarkResult timing, Compression codec, WorkerSettings settings) {
    JsonLine line =
        new JsonLine()
            .put("spec", codec.toString())
            .put("workers", timing.ranks())
            .put("bytes", timing.bytes())
            .put("time_us", timing.micros())
            .put("algbw_gbs", timing.algorithmBandwidth())
            .put("busbw_gbs", timing.busBandwidth())
            .put("wire_bytes", Math.round(timing.wireBytes()))
            .put("wrong", timing.wrong());
    if (!settings.site().isEmpty()) {
      line.put("site_bytes", Math.round(timing.siteBytes()));
    }
    return line.toString();
  }
}
