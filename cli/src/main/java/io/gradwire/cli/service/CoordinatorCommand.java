package io.gradwire.cli.service;

import io.gradwire.cli.admin.StatusReport;
import io.gradwire.cli.common.MetricsOptions;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import io.gradwire.internal.election.StandaloneNodeServer;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.FileViewStore;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.metrics.internal.MetricsServer;
import io.gradwire.metrics.internal.WorkerMeters;
import io.gradwire.transport.internal.TransportSettings;
import io.micrometer.core.instrument.Tags;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire coordinator}. */
@Command(
    name = "coordinator",
    sortOptions = false,
    description = {
      "Run a separate coordinator, so that a job can survive the loss of any ranks at once.",
      "If GRADWIRE_COORDINATOR lists several addresses, run one at each, and they take over from"
          + " each other.",
      "By default its port is that of GRADWIRE_COORDINATOR, or MASTER_PORT, or 29400,"
          + " and it listens on every interface unless GRADWIRE_COORDINATOR is loopback."
    })
public final class CoordinatorCommand implements Callable<Integer> {
  private static final int DEFAULT_PORT = 29_400;
  private static final Duration HANDOVER_TIMEOUT = Duration.ofSeconds(5);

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
      description =
          "The file that stores the membership across restarts (default: gradwire-JOB-PORT.view).")
  @Nullable Path state;

  @Mixin MetricsOptions metrics;

  @Override
  public Integer call() throws IOException {
    TransportSettings settings = settings(EnvironmentVariables.current());
    HostPort requested = hostPort(EnvironmentVariables.current());
    List<HostPort> all = namedCoordinators(EnvironmentVariables.current());
    return all.size() > 1 ? serveAmong(all, requested, settings) : serveAlone(requested, settings);
  }

  private int serveAmong(List<HostPort> all, HostPort listenAt, TransportSettings settings) {
    if (listen.address == null
        && listen.port == null
        && all.stream().map(HostPort::port).distinct().count() > 1) {
      throw new IllegalArgumentException(
          "the coordinators in GRADWIRE_COORDINATOR have different ports; give this one's with"
              + " --port");
    }
    if (state != null) {
      throw new IllegalArgumentException(
          "several coordinators keep the membership between them, and use no --state; leave it out,"
              + " or list one address in GRADWIRE_COORDINATOR");
    }
    try (StandaloneNodeServer coordinator = startAmong(all, listenAt, settings);
        MetricsServer metricsServer =
            metrics.serve(
                coordinator.transport()::bytesSent, coordinator.transport()::bytesReceived)) {
      if (metricsServer != null) {
        registerGauges(metricsServer, coordinator::status, coordinator::connectedMembers);
      }
      Runtime.getRuntime()
          .addShutdownHook(new Thread(() -> coordinator.handOver(HANDOVER_TIMEOUT)));
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "A coordinator of job \"%s\" listens on %s, as one of %s%n",
              settings.job(),
              listenAt.withDefaults("0.0.0.0", coordinator.port()),
              all);
      throw stopped(coordinator.failure().join());
    }
  }

  private static StandaloneNodeServer startAmong(
      List<HostPort> all, HostPort listenAt, TransportSettings settings) {
    try {
      return new StandaloneNodeServer(ListenOptions.resolve(listenAt), all, settings);
    } catch (UncheckedIOException e) {
      throw LocalPorts.withRemedy(e);
    }
  }

  private static void registerGauges(
      MetricsServer metricsServer,
      Supplier<CoordinatorMessage.Status> status,
      Supplier<Number> connectedMembers) {
    WorkerMeters.registerViewGauges(
        metricsServer.registry(), Tags.empty(), () -> status.get().view(), connectedMembers);
    WorkerMeters.registerTrainingGauges(
        metricsServer.registry(),
        "gradwire.job",
        Tags.empty(),
        () -> new StatusReport(status.get()).training());
  }

  private static IllegalStateException stopped(Throwable failure) {
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "the coordinator has stopped, since %s; start it again once that is fixed",
            failure.getMessage()),
        failure);
  }

  private int serveAlone(HostPort requested, TransportSettings settings) throws IOException {
    // Pick the port now: the state file's default name contains it, and the file is read before the
    // coordinator listens.
    HostPort listenAt =
        state == null && requested.port() == 0
            ? requested.withDefaults("", LocalPorts.findFree())
            : requested;
    Path file =
        state == null ? CoordinatorStateFile.defaultPath(settings.job(), listenAt.port()) : state;
    try (ExclusiveFileLock lock = CoordinatorStateFile.lock(file);
        CoordinatorServer coordinator =
            ListenOptions.startCoordinator(
                listenAt, settings, new FileViewStore(file, settings.job()), true);
        MetricsServer metricsServer =
            metrics.serve(
                coordinator.transport()::bytesSent, coordinator.transport()::bytesReceived)) {
      if (metricsServer != null) {

        registerGauges(metricsServer, coordinator::status, coordinator::connectedMembers);
      }
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "The coordinator of job \"%s\" listens on %s and keeps its view in %s%n",
              settings.job(),
              listenAt.withDefaults("0.0.0.0", coordinator.port()),
              file.toAbsolutePath());
      throw stopped(coordinator.failure().join());
    }
  }

  private TransportSettings settings(Map<String, String> environment) {
    if (job != null && job.isBlank()) {
      throw new IllegalArgumentException("--job is empty; give the workers' GRADWIRE_JOB");
    }
    return WorkerSettings.readForService(
        environment, job == null ? Map.of() : Map.of(SettingKey.JOB, job));
  }

  /** The address to listen on. An empty host means every interface, and port 0 any free port. */
  HostPort hostPort(Map<String, String> environment) {
    return listen.hostPort(() -> defaultEndpoint(environment));
  }

  private static List<HostPort> namedCoordinators(Map<String, String> environment) {
    String named = value(environment, SettingKey.COORDINATOR);
    return named.isEmpty()
        ? List.of()
        : WorkerSettings.parseCoordinators(SettingKey.COORDINATOR.key(), named);
  }

  private static HostPort defaultEndpoint(Map<String, String> environment) {
    List<HostPort> named = namedCoordinators(environment);
    if (!named.isEmpty()) {
      HostPort known = named.get(0);
      return new HostPort(known.isLoopback() ? known.host() : "", known.port());
    }
    String masterPort = value(environment, SettingKey.MASTER_PORT);
    return new HostPort(
        "", masterPort.isEmpty() ? DEFAULT_PORT : WorkerSettings.parsePort(masterPort));
  }

  private static String value(Map<String, String> environment, SettingKey settingKey) {
    return environment.getOrDefault(settingKey.key(), "").strip();
  }
}
