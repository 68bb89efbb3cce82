package io.gradwire.cli;

import io.gradwire.internal.membership.ViewFile;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.transport.internal.TransportSettings;
import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

@Command(
    name = "coordinator",
    sortOptions = false,
    description = "Admit workers and order the views, so that a job can lose any rank.")
final class CoordinatorCommand implements Callable<Integer> {
  private static final int USUAL_PORT = 29_400;

  @Spec CommandSpec spec;

  @Parameters(
      arity = "0..1",
      paramLabel = "HOST:PORT",
      description = "Where to listen, in place of --bind and --port.")
  @Nullable String address;

  @Option(
      names = "--port",
      paramLabel = "PORT",
      description =
          "0 picks a free one (default: that of GRADWIRE_COORDINATOR, MASTER_PORT, or 29400).")
  @Nullable Integer port;

  @Option(
      names = "--bind",
      paramLabel = "HOST",
      description =
          "Default: the host of GRADWIRE_COORDINATOR if that is loopback, or every interface.")
  @Nullable String bind;

  @Option(
      names = "--job",
      paramLabel = "NAME",
      description = "The job to serve (default: GRADWIRE_JOB, or \"default\").")
  @Nullable String job;

  @Option(
      names = "--state",
      paramLabel = "FILE",
      description = "Keeps the view for a restart (default: gradwire-JOB-PORT.view).")
  @Nullable Path state;

  @Override
  public Integer call() throws IOException {
    TransportSettings settings = settings(System.getenv());
    Endpoint wanted = endpoint(System.getenv());
    // The file may be named after the port, and is read before anyone can connect.
    Endpoint where = state == null && wanted.port() == 0 ? wanted.or("", Ports.free()) : wanted;
    Path file = state == null ? StateFile.usual(settings.job(), where.port()) : state;
    try (StateFile claim = StateFile.claim(file);
        ListeningCoordinator coordinator =
            ListeningCoordinator.open(where, settings, new ViewFile(file, settings.job()), true)) {
      if (!where.isLoopback()) {
        LoggerFactory.getLogger(CoordinatorCommand.class)
            .warn(
                "Listening beyond loopback without encryption or authentication; use a network"
                    + " that you trust");
      }
      spec.commandLine()
          .getOut()
          .printf(
              "The coordinator of job \"%s\" listens on %s and keeps its view in %s%n",
              settings.job(),
              where.or("0.0.0.0", coordinator.server().port()),
              file.toAbsolutePath());
      RuntimeException failure = coordinator.server().failure().join();
      throw new IllegalStateException(
          "the coordinator has stopped, since %s; start it again once that is mended"
              .formatted(failure.getMessage()),
          failure);
    }
  }

  /** Reads the job's name and the peer timeout as a worker does, and nothing else of a worker's. */
  private TransportSettings settings(Map<String, String> environment) {
    if (job != null && job.isBlank()) {
      throw new IllegalArgumentException("--job is empty; give the workers' GRADWIRE_JOB");
    }
    Map<Variable, String> given = new HashMap<>(Map.of(Variable.WORLD_SIZE, "1"));
    given.put(Variable.JOB, job == null ? value(environment, Variable.JOB) : job);
    given.put(Variable.PEER_TIMEOUT, value(environment, Variable.PEER_TIMEOUT));
    return Settings.read(Map.of(), given).transport();
  }

  /** Where to listen. An empty host is every interface, and port 0 is any. */
  Endpoint endpoint(Map<String, String> environment) {
    if (address != null) {
      if (port != null || bind != null) {
        throw new IllegalArgumentException(
            "the address is given twice; give HOST:PORT, or --bind and --port");
      }
      if (!address.matches("(\\[.*]|[^:]*):\\d+")) {
        throw new IllegalArgumentException(
            "the address is \"" + address + "\"; write host:port, :port or [IPv6]:port");
      }
      return Endpoint.parse("the address", address);
    }
    Endpoint host = Endpoint.parse("--bind", bind == null ? "" : bind);
    if (host.port() != 0) {
      throw new IllegalArgumentException(
          "--bind is \"" + bind + "\"; give the host alone, and the port with --port");
    }
    String named = value(environment, Variable.COORDINATOR);
    Endpoint known =
        named.isEmpty() ? null : Endpoint.parseWhole(Variable.COORDINATOR.key(), named);
    if (known != null && known.isLoopback()) {
      host = host.or(known.host(), 0);
    }
    if (port != null) {
      return new Endpoint(host.host(), Checks.within("--port", port, 0, Endpoint.MAX_PORT));
    }
    if (known != null) {
      return new Endpoint(host.host(), known.port());
    }
    String masterPort = value(environment, Variable.MASTER_PORT);
    return new Endpoint(host.host(), masterPort.isEmpty() ? USUAL_PORT : Settings.port(masterPort));
  }

  private static String value(Map<String, String> environment, Variable variable) {
    return environment.getOrDefault(variable.key(), "").strip();
  }
}
