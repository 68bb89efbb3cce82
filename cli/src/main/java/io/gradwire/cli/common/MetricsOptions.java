package io.gradwire.cli.common;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.TelemetrySettings;
import io.gradwire.internal.telemetry.MetricsExporter;
import io.gradwire.metrics.internal.MetricsServer;
import io.gradwire.metrics.internal.WorkerMeters;
import io.micrometer.core.instrument.Tags;
import java.util.Map;
import java.util.Objects;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that set the address on which a process serves its metrics. */
public final class MetricsOptions {
  @Option(
      names = "--metrics-port",
      paramLabel = "PORT",
      description =
          "Serve Prometheus text at /metrics and a health check at /health. Workers on one machine"
              + " take consecutive ports; 0 picks free ones.")
  @Nullable Integer port;

  @Option(
      names = "--metrics-bind",
      paramLabel = "HOST",
      description = "The address to serve metrics on, such as 0.0.0.0 (default: loopback).")
  @Nullable String bind;

  /**
   * The first metrics address, or null without {@code --metrics-port}. It leaves room for one
   * consecutive port for each of {@code processes}. Only a worker may take its port from the
   * environment instead.
   */
  private @Nullable HostPort hostPort(int processes, boolean isWorker) {
    if (port == null) {
      if (bind != null
          && !(isWorker
              && EnvironmentVariables.current().containsKey(SettingKey.METRICS_PORT.key()))) {
        throw new IllegalArgumentException("--metrics-bind needs a port; add --metrics-port");
      }
      return null;
    }
    return TelemetrySettings.metricsAddress(
        "--metrics-bind",
        Objects.requireNonNullElse(bind, ""),
        FlagChecks.requireInRange("--metrics-port", port, 0, HostPort.MAX_PORT + 1 - processes));
  }

  public void applyTo(Communicator.Builder builder) {
    HostPort address = hostPort(1, true);
    if (address != null) {
      builder.metricsPort(address.port());
    }
    if (bind != null) {
      builder.metricsBind(bind);
    }
  }

  /** Sets the variables of one of {@code workers} local workers. */
  public void applyTo(Map<String, String> variables, int workers) {
    HostPort address = hostPort(workers, true);
    if (address != null) {
      variables.put(SettingKey.METRICS_PORT.key(), Integer.toString(address.port()));
    }
    if (bind != null) {
      variables.put(SettingKey.METRICS_BIND.key(), bind);
    }
  }

  /**
   * Serves the metrics of a coordinator, server or relay, or returns null if no port is given. The
   * health check always passes, because these processes exit when they fail.
   */
  public @Nullable MetricsServer serve(LongSupplier bytesSent, LongSupplier bytesReceived) {
    HostPort address = hostPort(1, false);
    if (address == null) {
      return null;
    }
    MetricsServer metricsServer = new MetricsServer(address, () -> MetricsExporter.Health.OK);
    WorkerMeters.registerSocketCounters(
        metricsServer.registry(), Tags.empty(), bytesSent, bytesReceived);
    return metricsServer;
  }
}
