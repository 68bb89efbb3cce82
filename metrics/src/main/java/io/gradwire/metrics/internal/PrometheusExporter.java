package io.gradwire.metrics.internal;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.MetricsExporter;
import io.gradwire.internal.telemetry.TelemetryObserver;
import io.micrometer.core.instrument.Tags;
import java.util.function.Supplier;

/**
 * Serves a worker's metrics on {@code GRADWIRE_METRICS_PORT}. The collectives module finds it as a
 * service.
 */
public final class PrometheusExporter implements MetricsExporter {
  @Override
  public TelemetryObserver serve(HostPort endpoint, Supplier<Health> health) {
    MetricsServer metricsServer = new MetricsServer(endpoint, health);
    return new WorkerMeters(metricsServer.registry(), Tags.empty(), metricsServer::close);
  }
}
