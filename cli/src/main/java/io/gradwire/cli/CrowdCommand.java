package io.gradwire.cli;

import io.gradwire.internal.settings.Variable;
import io.gradwire.workloads.internal.Crowd;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "crowd",
    sortOptions = false,
    description =
        "Load-test a server with many clients while killing and restarting it, and check the sum.")
final class CrowdCommand implements Callable<Integer> {
  private static final int MAX_CLIENTS = 10_000;
  private static final int SAMPLES_IN_LIFE = 3;

  /** The server is killed too often to benefit from the optimizing JIT compiler. Without that compiler the Vector API is slow, so the server also uses scalar kernels. */
  private static final List<String> SERVER_JVM =
      List.of("-Xms64m", "-Xmx256m", "-XX:TieredStopAtLevel=1");

  private static final Map<String, String> SCALAR = Map.of(Variable.KERNELS.key(), "scalar");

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
    Checks.within("--clients", clients, 1, MAX_CLIENTS);
    Checks.within("--kills", kills, 0, 1000);
    Checks.within("--pushes", pushes, 1, 100_000);
    Checks.within("--elements", elements, 1, 100_000);
    // Allow one extra client, which reads the final sum.
    List<String> flags = List.of("--max-clients", Integer.toString(clients + 1));
    CrowdReport report;
    try (Scratch state = new Scratch("gradwire-crowd");
        LocalServers server =
            new LocalServers(
                new ServerPlan(List.of(""), state.folder(), SERVER_JVM, SCALAR, flags));
        Crowd crowd = new Crowd(server.addresses(), clients, elements)) {
      report = run(server, crowd);
    }
    spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
    return report.outcome().isExact() ? 0 : 1;
  }

  private CrowdReport run(LocalServers server, Crowd crowd) throws InterruptedException {
    long startNs = System.nanoTime();
    crowd.join();
    double joinSeconds = secondsSince(startNs);
    PrintWriter err = spec.commandLine().getErr();
    err.println("gradwire: all clients have joined");
    List<Double> recoveries = new ArrayList<>();
    List<CrowdReport.Sample> samples = new ArrayList<>();
    for (int life = 0; life <= kills; life++) {
      if (life > 0) {
        long killedNs = System.nanoTime();
        // Kill through the handle: Process.destroyForcibly would also close the streams that are
        // still being read.
        server.process(0).toHandle().destroyForcibly();
        server.process(0).waitFor();
        server.restart(0);
        crowd.awaitEveryone();
        recoveries.add(secondsSince(killedNs));
        err.println("gradwire: all clients are back after kill " + life + " of " + kills);
      }
      long before = crowd.acknowledged();
      for (int sample = 1; sample <= SAMPLES_IN_LIFE; sample++) {
        crowd.awaitAcknowledged(before + (long) clients * pushes * sample / SAMPLES_IN_LIFE);
        samples.add(
            new CrowdReport.Sample(
                life,
                secondsSince(startNs),
                crowd.acknowledged(),
                Footprint.of(server.process(0))));
      }
    }
    return new CrowdReport(
        clients, joinSeconds, recoveries, samples, crowd.finish(), secondsSince(startNs));
  }

  private static double secondsSince(long startNs) {
    return (System.nanoTime() - startNs) / 1e9;
  }
}
