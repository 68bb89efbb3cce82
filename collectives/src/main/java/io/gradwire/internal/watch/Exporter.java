package io.gradwire.internal.watch;

import io.gradwire.internal.settings.Endpoint;
import java.util.function.Supplier;

/** Serves a worker's metrics. The module that can is optional, and found by its service entry. */
public interface Exporter {
  /** What a health check answers. */
  record Health(boolean good, String text) {
    public static final Health OK = new Health(true, "ok");
  }

  /** Listens until the observer is closed. */
  Observer serve(Endpoint where, Supplier<Health> health);
}
