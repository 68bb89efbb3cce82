package io.gradwire.internal.group;

import io.gradwire.internal.election.CoordinatorNodeRunner;
import io.gradwire.internal.mesh.PeerHello;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Lets all of a worker's groups share one port. A peer's hello names the incarnation that it wants
 * to reach, and the connection goes to the group with that incarnation. Other hellos are for the
 * worker's node in the coordinator's election. Any thread may use it.
 */
final class ConnectionRouter implements Transport.Acceptor {
  private final Map<Long, Transport.Acceptor> acceptors = new ConcurrentHashMap<>();
  private final Map<Long, Set<String>> expectedKeys = new ConcurrentHashMap<>();
  private final Transport.Acceptor fallback;
  private volatile Transport.@Nullable Acceptor node;
  private volatile Predicate<String> nodeKeys = key -> false;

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

  /** From now on, the port also admits these keys, for the node. */
  void serveNode(Transport.Acceptor acceptor, Predicate<String> keys) {
    node = acceptor;
    nodeKeys = keys;
  }

  /** The keys of this worker's peers. */
  Set<String> expectedKeys() {
    return expectedKeys.values().stream().flatMap(Set::stream).collect(Collectors.toSet());
  }

  @Override
  public boolean allowsWithoutJob(byte[] hello) {
    Transport.Acceptor current = node;
    return current != null && current.allowsWithoutJob(hello);
  }

  @Override
  public boolean isKnownKey(String key) {
    return nodeKeys.test(key)
        || expectedKeys.values().stream().anyMatch(keys -> keys.contains(key));
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    Transport.Acceptor current = node;
    if (current != null
        && CoordinatorNodeRunner.isForNode(hello)
        && nodeKeys.test(connection.key())) {
      return current.accepted(connection, hello);
    }
    return PeerHello.decode(hello)
        .map(decoded -> acceptors.get(decoded.to()))
        .orElse(fallback)
        .accepted(connection, hello);
  }
}
