package io.gradwire.transport.internal.trust;

/**
 * The peer that the dialling side expects to reach.
 *
 * @param key for a worker, the fingerprint that the coordinator announced; a peer of any other role
 *     must be on the allow-list
 */
public record ExpectedPeer(PeerRole role, String key) {
  public static final ExpectedPeer COORDINATOR = new ExpectedPeer(PeerRole.COORDINATOR, "");
  public static final ExpectedPeer SERVER = new ExpectedPeer(PeerRole.SERVER, "");
  public static final ExpectedPeer RELAY = new ExpectedPeer(PeerRole.RELAY, "");

  public static ExpectedPeer worker(String key) {
    return new ExpectedPeer(PeerRole.WORKER, key);
  }
}
