package io.gradwire.internal.settings;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The settings for training through parameter servers.
 *
 * @param addresses the servers, or empty if replicas use the all-reduce
 * @param consistency the value of {@code GRADWIRE_CONSISTENCY}, unparsed
 * @param serversOnly whether the worker connects only to servers, and so forms no group
 */
public record ServerTrainingSettings(
    List<HostPort> addresses, String consistency, boolean serversOnly) {
  public static final int MAX_COUNT = 256;

  /** The largest world size for workers that connect only to servers. */
  public static final int MAX_WORKERS = 65_536;

  static final ServerTrainingSettings NONE = new ServerTrainingSettings(List.of(), "sync", false);

  static ServerTrainingSettings read(Map<String, String> values) {
    String key = SettingKey.SERVERS.key();
    String list = values.get(key);
    String consistency = values.getOrDefault(SettingKey.CONSISTENCY.key(), NONE.consistency);
    if (list == null) {
      if (!consistency.equalsIgnoreCase(NONE.consistency)) {
        throw new IllegalArgumentException(
            "GRADWIRE_CONSISTENCY is \""
                + consistency
                + "\", but an all-reduce is always sync; name parameter servers in"
                + " GRADWIRE_SERVERS");
      }
      return NONE;
    }
    List<HostPort> addresses = HostPort.parseList(key, list, "servers", MAX_COUNT);
    boolean formsGroup =
        Stream.of(SettingKey.MASTER_ADDR, SettingKey.MASTER_PORT, SettingKey.COORDINATOR)
            .anyMatch(settingKey -> settingKey.isSet(values));
    return new ServerTrainingSettings(addresses, consistency, !formsGroup);
  }

  public boolean hasServers() {
    return !addresses.isEmpty();
  }
}
