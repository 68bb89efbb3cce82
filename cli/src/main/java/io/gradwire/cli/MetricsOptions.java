package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Variable;
import io.gradwire.internal.settings.Watching;
import io.gradwire.internal.watch.Exporter;
import io.gradwire.metrics.internal.Exposition;
import io.gradwire.metrics.internal.Meters;
import io.micrometer.core.instrument.Tags;
import java.util.Map;
import java.util.Objects;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that set the address on which a process serves its metrics. */
final class MetricsOptions {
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

  /** The first metrics address, or null without {@code --metrics-port}. It leaves room for one consecutive port for each of {@code processes}. Only a worker may take its port from the environment instead. */
  private @Nullable Endpoint endpoint(int processes, boolean workers) {
    if (port == null) {
      if (bind != null
          && !(workers && Environment.current().containsKey(Variable.METRICS_PORT.key()))) {
        throw new IllegalArgumentException("--metrics-bind needs a port; add --metrics-port");
      }
      return null;
    }
    return Watching.metricsAt(
        "--metrics-bind",
        Objects.requireNonNullElse(bind, ""),
        Checks.within("--metrics-port", port, 0, Endpoint.MAX_PORT + 1 - processes));
  }

  void applyTo(Communicator.Builder builder) {
    Endpoint where = endpoint(1, true);
    if (where != null) {
      builder.metricsPort(where.port());
    }
    if (bind != null) {
      builder.metricsBind(bind);
    }
  }

  /** Sets the variables of one of {@code workers} local workers. */
  void applyTo(Map<String, String> variables, int workers) {
    Endpoint where = endpoint(workers, true);
    if (where != null) {
      variables.put(Variable.METRICS_PORT.key(), Integer.toString(where.port()));
    }
    if (bind != null) {
      variables.put(Variable.METRICS_BIND.key(), bind);
    }
  }

  /** Serves the metrics of a coordinator, server or relay, or returns null if no port is given. The health check always passes, because these processes exit when they fail. */
  @Nullable Exposition serve(LongSupplier bytesSent, LongSupplier bytesReceived) {
    Endpoint where = endpoint(1, false);
    if (where == null) {
      return null;
    }
    Exposition exposition = new Exposition(where, () -> Exporter.Health.OK);
    Meters.sockets(exposition.registry(), Tags.empty(), bytesSent, bytesReceived);
    return exposition;
  }
}
