package io.gradwire.internal.settings;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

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
}
