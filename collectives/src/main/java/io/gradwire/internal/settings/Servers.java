package io.gradwire.internal.settings;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The settings for training through parameter servers.
 * @param addresses the servers, or empty if replicas use the all-reduce
 * @param consistency the value of {@code GRADWIRE_CONSISTENCY}, unparsed
 * @param exclusive whether the worker connects only to servers, and so forms no group
 */
public record Servers(List<Endpoint> addresses, String consistency, boolean exclusive) {
  public static final int MAX_COUNT = 256;

  /** The largest world size for workers that connect only to servers. */
  public static final int MAX_WORKERS = 65_536;

  static final Servers NONE = new Servers(List.of(), "sync", false);

  static Servers read(Map<String, String> values) {
    String key = Variable.SERVERS.key();
    String list = values.get(key);
    String consistency = values.getOrDefault(Variable.CONSISTENCY.key(), NONE.consistency);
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
    List<Endpoint> addresses = Endpoint.parseList(key, list, "servers", MAX_COUNT);
    boolean grouped =
        Stream.of(Variable.MASTER_ADDR, Variable.MASTER_PORT, Variable.COORDINATOR)
            .anyMatch(variable -> values.containsKey(variable.key()));
    return new Servers(addresses, consistency, !grouped);
  }

  public boolean areSet() {
    return !addresses.isEmpty();
  }
}
