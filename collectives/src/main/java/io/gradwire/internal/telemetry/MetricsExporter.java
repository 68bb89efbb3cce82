package io.gradwire.internal.telemetry;

import io.gradwire.internal.settings.HostPort;
import java.util.function.Supplier;

/**
 * Serves a worker's metrics. The optional metrics module implements it, and is found through {@code
 * ServiceLoader}.
 */
public interface MetricsExporter {
  /** The answer to a health check. */
  record Health(boolean healthy, String text) {
    public static final Health OK = new Health(true, "ok");
  }

  /** Starts a server, which listens until the returned observer is closed. */
  TelemetryObserver serve(HostPort address, Supplier<Health> health);
}
