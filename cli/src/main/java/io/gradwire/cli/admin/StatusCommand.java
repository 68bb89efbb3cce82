package io.gradwire.cli.admin;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.internal.membership.StatusQuery;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** The command {@code gradwire status}. */
@Command(
    name = "status",
    sortOptions = false,
    description =
        "List a job's workers, with the step, epoch, samples a second, traffic and round trip of"
            + " each, and each pair's path.")
public final class StatusCommand implements Callable<Integer> {
  @Spec CommandSpec spec;

  @Parameters(
      paramLabel = "HOST:PORT",
      description =
          "The job's GRADWIRE_COORDINATOR, its MASTER_ADDR:MASTER_PORT, or a member of an elastic"
              + " job.")
  String address = "";

  @Option(
      names = "--timeout",
      paramLabel = "TIME",
      description = "How long to wait for the answer (default: 5s).")
  String timeout = "5s";

  @Option(names = "--json", description = "Print one JSON object.")
  boolean json;

  @Override
  public Integer call() throws InterruptedException {
    List<HostPort> coordinator = WorkerSettings.parseCoordinators("the address", address);
    Duration limit =
        FlagChecks.parseDuration("--timeout", timeout, Duration.ofMillis(1), Duration.ofHours(1));
    TrustConfig trust = WorkerSettings.readForService(System.getenv(), Map.of()).trust();
    StatusReport report = new StatusReport(StatusQuery.fetch(coordinator, trust, limit));
    spec.commandLine().getOut().println(json ? report.asJson() : report.asText());
    return 0;
  }
}
