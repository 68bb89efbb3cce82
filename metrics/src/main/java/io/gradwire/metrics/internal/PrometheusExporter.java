package io.gradwire.metrics.internal;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.watch.Exporter;
import io.gradwire.internal.watch.Observer;
import io.micrometer.core.instrument.Tags;
import java.util.function.Supplier;

/** Serves a worker's metrics on {@code GRADWIRE_METRICS_PORT}. The collectives module finds it as a service. */
public final class PrometheusExporter implements Exporter {
  @Override
  public Observer serve(Endpoint where, Supplier<Health> health) {
    Exposition exposition = new Exposition(where, health);
    return new Meters(exposition.registry(), Tags.empty(), exposition::close);
  }
}
