package io.gradwire.internal.settings;

import io.gradwire.transport.internal.trust.KeyFile;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Where a worker tells of itself.
 *
 * @param metrics port 0 is any
 */
public record Watching(@Nullable Path trace, @Nullable Endpoint metrics) {
  /** Workers that share a machine take consecutive ports, by their local ranks. */
  static Watching read(Map<String, String> values) {
    String trace = values.get(Variable.TRACE.key());
    Endpoint metrics = null;
    if (values.containsKey(Variable.METRICS_PORT.key())) {
      String localRank = values.getOrDefault(Launcher.LOCAL_RANK, "");
      int offset = localRank.matches("\\d{1,4}") ? Integer.parseInt(localRank) : 0;
      int port = Settings.number(values, Variable.METRICS_PORT, 0, Endpoint.MAX_PORT - offset);
      metrics =
          metricsAt(
              Variable.METRICS_BIND.key(),
              values.getOrDefault(Variable.METRICS_BIND.key(), ""),
              port == 0 ? 0 : port + offset);
    }
    return new Watching(trace == null ? null : KeyFile.path(Variable.TRACE.key(), trace), metrics);
  }

  /** An empty host is loopback. {@code subject} names it in an error. */
  public static Endpoint metricsAt(String subject, String host, int port) {
    Endpoint given = new Endpoint(host.replaceFirst("^\\[(.*)]$", "$1"), 0);
    if (!given.isWellFormed() || host.matches("[^:]*:[^:]*")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is \"%s\"; give a host with no port, such as 0.0.0.0",
              subject,
              host));
    }
    return given.or("127.0.0.1", port);
  }
}
