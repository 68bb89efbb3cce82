package io.gradwire.experiments.bench.crowd;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.launch.LocalServerProcesses;
import io.gradwire.cli.launch.ServerLaunchConfig;
import io.gradwire.cli.process.TempDirectory;
import io.gradwire.internal.settings.SettingKey;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire bench crowd}. */
@Command(
    name = "crowd",
    sortOptions = false,
    description =
        "Load-test a server with many clients while killing and restarting it, and check the sum.")
public final class ServerLoadCommand implements Callable<Integer> {
  private static final int MAX_CLIENTS = 10_000;
  private static final int SAMPLES_PER_INCARNATION = 3;

  /**
   * The server is killed too often to benefit from the optimizing JIT compiler. Without that
   * compiler the Vector API is slow, so the server also uses scalar kernels.
   */
  private static final List<String> SERVER_JVM_OPTIONS =
      List.of("-Xms64m", "-Xmx256m", "-XX:TieredStopAtLevel=1");

  private static final Map<String, String> SCALAR_KERNELS =
      Map.of(SettingKey.KERNELS.key(), "scalar");

  @Spec CommandSpec spec;

  @Option(
      names = "--clients",
      paramLabel = "N",
      description = "The number of clients, all in this process (default: 1000).")
  int clients = 1000;

  @Option(
      names = "--kills",
      paramLabel = "N",
      description = "How many times to kill the server with SIGKILL and restart it (default: 5).")
  int kills = 5;

  @Option(
      names = "--pushes",
      paramLabel = "N",
      description = "Mean pushes by each client between two kills (default: 40).")
  int pushes = 40;

  @Option(
      names = "--elements",
      paramLabel = "N",
      description = "The tensor's length (default: 64).")
  int elements = 64;

  @Option(names = "--json", description = "Print the report as one JSON object.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    FlagChecks.requireInRange("--clients", clients, 1, MAX_CLIENTS);
    FlagChecks.requireInRange("--kills", kills, 0, 1000);
    FlagChecks.requireInRange("--pushes", pushes, 1, 100_000);
    FlagChecks.requireInRange("--elements", elements, 1, 100_000);
    // Allow one extra client, which reads the final sum.
    List<String> flags = List.of("--max-clients", Integer.toString(clients + 1));
    ServerLoadReport report;
    try (TempDirectory state = new TempDirectory("gradwire-crowd");
        LocalServerProcesses server =
            new LocalServerProcesses(
                new ServerLaunchConfig(
                    List.of(""), state.folder(), SERVER_JVM_OPTIONS, SCALAR_KERNELS, flags));
        ServerLoadGenerator load = new ServerLoadGenerator(server.addresses(), clients, elements)) {
      report = run(server, load);
    }
    spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
    return report.sumCheck().isExact() ? 0 : 1;
  }

  private ServerLoadReport run(LocalServerProcesses server, ServerLoadGenerator load)
      throws InterruptedException {
    long startNs = System.nanoTime();
    load.join();
    double joinSeconds = secondsSince(startNs);
    PrintWriter err = spec.commandLine().getErr();
    err.println("gradwire: all clients have joined");
    List<Double> recoveries = new ArrayList<>();
    List<ServerLoadReport.Sample> samples = new ArrayList<>();
    for (int incarnation = 0; incarnation <= kills; incarnation++) {
      if (incarnation > 0) {
        long killedNs = System.nanoTime();
        server.killAndRestart(0);
        load.awaitAllClients();
        recoveries.add(secondsSince(killedNs));
        err.println("gradwire: all clients are back after kill " + incarnation + " of " + kills);
      }
      long before = load.acknowledged();
      for (int sample = 1; sample <= SAMPLES_PER_INCARNATION; sample++) {
        load.awaitAcknowledged(before + (long) clients * pushes * sample / SAMPLES_PER_INCARNATION);
        long pid = server.process(0).pid();
        samples.add(
            new ServerLoadReport.Sample(
                incarnation,
                secondsSince(startNs),
                load.acknowledged(),
                JvmMemoryUsage.heapMib(pid),
                JvmMemoryUsage.residentMib(pid)));
      }
    }
    return new ServerLoadReport(
        clients, joinSeconds, recoveries, samples, load.finish(), secondsSince(startNs));
  }

  private static double secondsSince(long startNs) {
    return (System.nanoTime() - startNs) / 1e9;
  }
}
