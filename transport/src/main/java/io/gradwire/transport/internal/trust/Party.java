package io.gradwire.transport.internal.trust;

/**
 * Whom a dialler expects to reach.
 *
 * @param key a worker's fingerprint, which the coordinator has vouched for; any other party must be
 *     on the allow-list
 */
public record Party(Role role, String key) {
  public static final Party COORDINATOR = new Party(Role.COORDINATOR, "");
  public static final Party SERVER = new Party(Role.SERVER, "");
  public static final Party RELAY = new Party(Role.RELAY, "");

  public static Party worker(String key) {
    return new Party(Role.WORKER, key);
  }
}
