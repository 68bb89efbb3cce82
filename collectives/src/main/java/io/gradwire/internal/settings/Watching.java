package io.gradwire.internal.settings;

import io.gradwire.transport.internal.trust.KeyFile;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Where a worker writes its trace and serves its metrics. Null turns either off.
 * @param metrics the address to listen on, where port 0 means any free port
 */
public record Watching(@Nullable Path trace, @Nullable Endpoint metrics) {
  /** Workers on the same machine get consecutive metrics ports, by local rank. */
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

  /** Checks the host to serve metrics on. An empty host means loopback. {@code settingName} is used in the error. */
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
