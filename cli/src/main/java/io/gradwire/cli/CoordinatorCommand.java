package io.gradwire.cli;

import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ListeningCoordinator;
import io.gradwire.internal.membership.ViewFile;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.metrics.internal.Exposition;
import io.gradwire.metrics.internal.Meters;
import io.gradwire.transport.internal.TransportSettings;
import io.micrometer.core.instrument.Tags;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "coordinator",
    sortOptions = false,
    description = {
      "Run a standalone coordinator, so that a job can survive the loss of any rank.",
      "By default its port is that of GRADWIRE_COORDINATOR, or MASTER_PORT, or 29400,"
          + " and it listens on every interface unless GRADWIRE_COORDINATOR is loopback."
    })
final class CoordinatorCommand implements Callable<Integer> {
  private static final int USUAL_PORT = 29_400;

  @Spec CommandSpec spec;

  @Mixin ListenOptions listen;

  @Option(
      names = "--job",
      paramLabel = "NAME",
      description = "The job to serve (default: GRADWIRE_JOB, or \"default\").")
  @Nullable String job;

  @Option(
      names = "--state",
      paramLabel = "FILE",
      description = "The file that stores the membership across restarts (default: gradwire-JOB-PORT.view).")
  @Nullable Path state;

  @Mixin MetricsOptions metrics;

  @Override
  public Integer call() throws IOException {
    TransportSettings settings = settings(Environment.current());
    Endpoint wanted = endpoint(Environment.current());
    // Pick the port now: the state file's default name contains it, and the file is read before the
    // coordinator listens.
    Endpoint where = state == null && wanted.port() == 0 ? wanted.or("", Ports.free()) : wanted;
    Path file = state == null ? StateFile.usual(settings.job(), where.port()) : state;
    try (StateFile claim = StateFile.claim(file);
        ListeningCoordinator coordinator =
            ListenOptions.coordinator(where, settings, new ViewFile(file, settings.job()), true);
        Exposition served =
            metrics.serve(
                coordinator.transport()::bytesSent, coordinator.transport()::bytesReceived)) {
      if (served != null) {
        CoordinatorServer server = coordinator.server();
        Meters.view(served.registry(), Tags.empty(), () -> server.status().view(), server::members);
      }
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "The coordinator of job \"%s\" listens on %s and keeps its view in %s%n",
              settings.job(),
              where.or("0.0.0.0", coordinator.server().port()),
              file.toAbsolutePath());
      RuntimeException failure = coordinator.server().failure().join();
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the coordinator has stopped, since %s; start it again once that is fixed",
              failure.getMessage()),
          failure);
    }
  }

  private TransportSettings settings(Map<String, String> environment) {
    if (job != null && job.isBlank()) {
      throw new IllegalArgumentException("--job is empty; give the workers' GRADWIRE_JOB");
    }
    return Settings.readService(environment, job == null ? Map.of() : Map.of(Variable.JOB, job));
  }

  /** The address to listen on. An empty host means every interface, and port 0 any free port. */
  Endpoint endpoint(Map<String, String> environment) {
    return listen.endpoint(() -> usual(environment));
  }

  private static Endpoint usual(Map<String, String> environment) {
    String named = value(environment, Variable.COORDINATOR);
    if (!named.isEmpty()) {
      Endpoint known = Endpoint.parseWhole(Variable.COORDINATOR.key(), named);
      return new Endpoint(known.isLoopback() ? known.host() : "", known.port());
    }
    String masterPort = value(environment, Variable.MASTER_PORT);
    return new Endpoint("", masterPort.isEmpty() ? USUAL_PORT : Settings.port(masterPort));
  }

  private static String value(Map<String, String> environment, Variable variable) {
    return environment.getOrDefault(variable.key(), "").strip();
  }
}
