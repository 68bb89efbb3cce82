package io.gradwire.transport.internal.trust;

/**
 * The peer that the dialling side expects to reach.
 * @param key for a worker, the fingerprint that the coordinator announced; a peer of any other role must be on the allow-list
 */
public record Party(Role role, String key) {
  public static final Party COORDINATOR = new Party(Role.COORDINATOR, "");
  public static final Party SERVER = new Party(Role.SERVER, "");
  public static final Party RELAY = new Party(Role.RELAY, "");

  public static Party worker(String key) {
    return new Party(Role.WORKER, key);
  }
}
