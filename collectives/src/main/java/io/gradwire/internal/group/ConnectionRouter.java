package io.gradwire.internal.group;

import io.gradwire.internal.mesh.PeerHello;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Lets all of a worker's groups share one port. A peer's hello names the incarnation that it wants
 * to reach, and the connection goes to the group with that incarnation. Any thread may use it.
 */
final class ConnectionRouter implements Transport.Acceptor {
  private final Map<Long, Transport.Acceptor> acceptors = new ConcurrentHashMap<>();
  private final Map<Long, Set<String>> expectedKeys = new ConcurrentHashMap<>();
  private final Transport.Acceptor fallback;

  /** {@code fallback} gets the connections that match no group, and closes them. */
  ConnectionRouter(Transport.Acceptor fallback) {
    this.fallback = fallback;
  }

  void add(long incarnation, Transport.Acceptor acceptor) {
    acceptors.put(incarnation, acceptor);
  }

  void remove(long incarnation) {
    acceptors.remove(incarnation);
    expectedKeys.remove(incarnation);
  }

  /** Sets the keys that an incarnation's peers may present. */
  void expect(long incarnation, Set<String> keys) {
    expectedKeys.put(incarnation, keys);
  }

  @Override
  public boolean isKnownKey(String key) {
    return expectedKeys.values().stream().anyMatch(keys -> keys.contains(key));
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    return PeerHello.decode(hello)
        .map(decoded -> acceptors.get(decoded.to()))
        .orElse(fallback)
        .accepted(connection, hello);
  }
}
