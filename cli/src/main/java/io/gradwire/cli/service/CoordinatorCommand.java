package io.gradwire.cli.service;

import io.gradwire.cli.admin.StatusReport;
import io.gradwire.cli.common.MetricsOptions;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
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

/** The command {@code gradwire coordinator}. */
@Command(
    name = "coordinator",
    sortOptions = false,
    description = {
      "Run a standalone coordinator, so that a job can survive the loss of any rank.",
      "By default its port is that of GRADWIRE_COORDINATOR, or MASTER_PORT, or 29400,"
          + " and it listens on every interface unless GRADWIRE_COORDINATOR is loopback."
    })
public final class CoordinatorCommand implements Callable<Integer> {
  private static final int DEFAULT_PORT = 29_400;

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

        WorkerMeters.registerViewGauges(
            metricsServer.registry(),
            Tags.empty(),
            () -> coordinator.status().view(),
            coordinator::connectedMembers);
        WorkerMeters.registerTrainingGauges(
            metricsServer.registry(),
            "gradwire.job",
            Tags.empty(),
            () -> new StatusReport(coordinator.status()).training());
      }
      spec.commandLine()
          .getOut()
          .printf(
              Locale.ROOT,
              "The coordinator of job \"%s\" listens on %s and keeps its view in %s%n",
              settings.job(),
              listenAt.withDefaults("0.0.0.0", coordinator.port()),
              file.toAbsolutePath());
      RuntimeException failure = coordinator.failure().join();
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
    return WorkerSettings.readForService(
        environment, job == null ? Map.of() : Map.of(SettingKey.JOB, job));
  }

  /** The address to listen on. An empty host means every interface, and port 0 any free port. */
  HostPort hostPort(Map<String, String> environment) {
    return listen.hostPort(() -> defaultEndpoint(environment));
  }

  private static HostPort defaultEndpoint(Map<String, String> environment) {
    String named = value(environment, SettingKey.COORDINATOR);
    if (!named.isEmpty()) {
      HostPort known = HostPort.parseComplete(SettingKey.COORDINATOR.key(), named);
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
