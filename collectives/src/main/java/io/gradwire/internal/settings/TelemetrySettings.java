package io.gradwire.internal.settings;

import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Where a worker writes its trace and serves its metrics. Null turns either off.
 *
 * @param metrics the address to listen on, where port 0 means any free port
 */
public record TelemetrySettings(@Nullable Path trace, @Nullable HostPort metrics) {
  /** Workers on the same machine get consecutive metrics ports, by local rank. */
  static TelemetrySettings read(Map<String, String> values) {

    HostPort metrics = null;
    if (SettingKey.METRICS_PORT.isSet(values)) {
      String localRank = values.getOrDefault(LauncherEnvironment.LOCAL_RANK, "");
      int offset = localRank.matches("\\d{1,4}") ? Integer.parseInt(localRank) : 0;
      int port = SettingKey.METRICS_PORT.readInt(values, 0, HostPort.MAX_PORT - offset);
      metrics =
          metricsAddress(
              SettingKey.METRICS_BIND.key(),
              SettingKey.METRICS_BIND.text(values),
              port == 0 ? 0 : port + offset);
    }
    return new TelemetrySettings(SettingKey.TRACE.readPath(values), metrics);
  }

  /**
   * Checks the host to serve metrics on. An empty host means loopback. {@code settingName} is used
   * in the error.
   */
  public static HostPort metricsAddress(String settingName, String host, int port) {
    HostPort given = new HostPort(host.replaceFirst("^\\[(.*)]$", "$1"), 0);
    if (!given.isWellFormed() || host.matches("[^:]*:[^:]*")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is \"%s\"; give a host with no port, such as 0.0.0.0",
              settingName,
              host));
    }
    return given.withDefaults("127.0.0.1", port);
  }
}
