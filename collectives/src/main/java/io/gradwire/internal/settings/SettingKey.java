package io.gradwire.internal.settings;

import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.trust.KeyFile;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The settings that gradwire reads. Each constant's name gives its environment variable; see {@link
 * #key}.
 */
public enum SettingKey {
  RANK,
  WORLD_SIZE,
  MASTER_ADDR,
  MASTER_PORT,
  COORDINATOR,
  MIN_MEMBERS,
  SERVERS,
  CONSISTENCY,
  JOB,
  SECRET,
  KEY_FILE,
  ALLOW_FILE,
  INSECURE,
  RELAYS,
  CONNECTIONS,
  PEER_TIMEOUT,
  CALL_TIMEOUT,
  JOIN_TIMEOUT,
  BIND,
  ADVERTISE,
  SITE,
  SHARES,
  LINK,
  SITE_LINK,
  LINK_FILE,
  TRACE,
  METRICS_PORT,
  METRICS_BIND,
  KERNELS,
  THREADS;

  /** The settings that use torchrun's variable names, without the {@code GRADWIRE_} prefix. */
  @SuppressWarnings("ImmutableEnumChecker")
  static final List<SettingKey> PLACEMENT = List.of(RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT);

  /** The settings that a coordinator or a relay also reads. */
  @SuppressWarnings("ImmutableEnumChecker")
  static final List<SettingKey> SERVICE_KEYS =
      List.of(JOB, PEER_TIMEOUT, SECRET, KEY_FILE, ALLOW_FILE, INSECURE);

  /** Returns the values of the variables that are settings, by their keys. */
  public static Map<SettingKey, String> index(Map<String, String> variables) {
    return Stream.of(values())
        .filter(setting -> variables.containsKey(setting.key()))
        .collect(Collectors.toMap(setting -> setting, setting -> variables.get(setting.key())));
  }

  public String key() {
    return PLACEMENT.contains(this) ? name() : "GRADWIRE_" + name();
  }

  boolean isSet(Map<String, String> values) {
    return values.containsKey(key());
  }

  /** Returns this setting's text, which is empty if it is not set. */
  String text(Map<String, String> values) {
    return values.getOrDefault(key(), "");
  }

  /** Reads a whole number within bounds. An unset variable gives {@code min}. */
  int readInt(Map<String, String> values, int min, int max) {
    String text = values.getOrDefault(key(), Integer.toString(min));
    int number = text.matches("\\d{1,9}") ? Integer.parseInt(text) : -1;
    if (number < min || number > max) {
      throw invalid(text, "it must be a whole number from " + min + " to " + max);
    }
    return number;
  }

  /** Returns the setting's text, or the fallback. It must match the pattern, ignoring case. */
  String read(Map<String, String> values, String fallback, String pattern, String remedy) {
    String text = values.getOrDefault(key(), fallback);
    if (!text.matches("(?i)" + pattern)) {
      throw invalid(text, remedy);
    }
    return text;
  }

  Duration readTimeout(Map<String, String> values, Duration fallback) {
    Duration timeout = isSet(values) ? UnitParser.parseDuration(key(), text(values)) : fallback;
    if (timeout.toMillis() < 1 || timeout.compareTo(Duration.ofDays(365)) > 0) {
      throw invalid(text(values), "it must be from 1ms to a year");
    }
    return timeout;
  }

  HostPort readHostPort(Map<String, String> values) {
    return HostPort.parse(key(), text(values));
  }

  @Nullable Path readPath(Map<String, String> values) {
    return isSet(values) ? KeyFile.path(key(), text(values)) : null;
  }

  IllegalArgumentException invalid(String text, String remedy) {
    return new IllegalArgumentException(key() + " is \"" + text + "\"; " + remedy);
  }
}
