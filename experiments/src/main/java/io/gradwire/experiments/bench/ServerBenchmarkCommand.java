package io.gradwire.experiments.bench;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.launch.LocalServerProcesses;
import io.gradwire.cli.launch.ServerLaunchConfig;
import io.gradwire.internal.settings.ServerTrainingSettings;
import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.UnitParser;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "servers",
    sortOptions = false,
    description = "Time dense rounds through parameter servers, each behind its own emulated link.")
final class ServerBenchmarkCommand implements Callable<Integer> {
  private static final int MAX_CLIENTS = 256;
  private static final int MAX_ROUNDS = 1_000_000;
  private static final long MAX_BYTES = 1L << 32;

  @Spec CommandSpec spec;

  @Option(
      names = "--servers",
      paramLabel = "S",
      split = ",",
      defaultValue = "1,2",
      description = "The numbers of servers to compare (default: 1,2).")
  List<Integer> counts = new ArrayList<>();

  @Option(
      names = "--server-link",
      paramLabel = "LINK",
      description = "Each server's link (default: 100mbit).")
  String link = "100mbit";

  @Option(
      names = "--clients",
      paramLabel = "N",
      description = "The number of clients, all in this process (default: 2).")
  int clients = 2;

  @Option(
      names = "--bytes",
      paramLabel = "BYTES",
      description = "The tensor's size in fp32 (default: 8M).")
  String size = "8M";

  @Mixin RepetitionOptions rounds = new RepetitionOptions(5, 2);

  @Option(names = "--json", description = "Print one JSON object for each number of servers.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    counts.forEach(
        count ->
            FlagChecks.requireInRange("--servers", count, 1, ServerTrainingSettings.MAX_COUNT));
    FlagChecks.requireInRange("--clients", clients, 1, MAX_CLIENTS);
    rounds.requireAtMost(MAX_ROUNDS);
    String serverLink = LinkProfile.parse(link).toString();
    long bytes = UnitParser.parseBytes("--bytes", size) / Float.BYTES * Float.BYTES;
    if (bytes == 0 || bytes > MAX_BYTES) {
      throw new IllegalArgumentException("--bytes is " + size + "; it must be from 4 to 4G");
    }
    PrintWriter out = spec.commandLine().getOut();
    if (!json) {
      out.printf(
          Locale.ROOT,
          "# %d clients push and pull %,d bytes; each server's link is %s%n",
          clients,
          bytes,
          serverLink);
      out.println("#servers   round ms     Mbit/s  speed-up   wrong");
    }
    List<ServerBenchmarkResult> timings = new ArrayList<>();
    for (int count : counts) {
      ServerBenchmarkResult timing;
      try (LocalServerProcesses servers =
          new LocalServerProcesses(
              new ServerLaunchConfig(Collections.nCopies(count, serverLink), null))) {
        timing =
            ServerBenchmarkResult.measure(
                servers.addresses(),
                clients,
                (int) (bytes / Float.BYTES),
                rounds.warmUps,
                rounds.timed);
      }
      timings.add(timing);
      double speedUp = timing.megabitsPerSecond() / timings.get(0).megabitsPerSecond();
      out.println(
          json
              ? new JsonLine()
                  .put("servers", count)
                  .put("server_link", serverLink)
                  .put("clients", clients)
                  .put("bytes", bytes)
                  .putAll(timing)
                  .put("mbit_per_second", timing.megabitsPerSecond())
                  .put("speed_up", speedUp)
                  .toString()
              : String.format(
                  Locale.ROOT,
                  "%8d %10.1f %10.1f %9.2f %7d",
                  count,
                  timing.roundMs(),
                  timing.megabitsPerSecond(),
                  speedUp,
                  timing.wrong()));
    }
    return timings.stream().allMatch(timing -> timing.wrong() == 0) ? 0 : 1;
  }
}
