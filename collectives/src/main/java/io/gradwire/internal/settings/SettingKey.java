package io.gradwire.internal.settings;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.List;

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

  /** Formats a builder's value as it would be written in the environment variable. */
  public String format(Object value) {
    requireNonNull(value, key());
    return value instanceof Duration time ? UnitParser.format(time) : value.toString();
  }

  public String key() {
    return PLACEMENT.contains(this) ? name() : "GRADWIRE_" + name();
  }
}
