package io.gradwire.internal.group;

import io.gradwire.internal.mesh.Greeting;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Lets all of a worker's groups share one port. A peer's hello names the incarnation that it wants to reach, and the connection goes to the group with that incarnation. Any thread may use it. */
final class Switchboard implements Transport.Acceptor {
  private final Map<Long, Transport.Acceptor> doors = new ConcurrentHashMap<>();
  private final Map<Long, Set<String>> expected = new ConcurrentHashMap<>();
  private final Transport.Acceptor fallback;

  /** {@code fallback} gets the connections that match no group, and closes them. */
  Switchboard(Transport.Acceptor fallback) {
    this.fallback = fallback;
  }

  void add(long incarnation, Transport.Acceptor door) {
    doors.put(incarnation, door);
  }

  void remove(long incarnation) {
    doors.remove(incarnation);
    expected.remove(incarnation);
  }

  /** Sets the keys that an incarnation's peers may present. */
  void expect(long incarnation, Set<String> keys) {
    expected.put(incarnation, keys);
  }

  @Override
  public boolean expects(String key) {
    return expected.values().stream().anyMatch(keys -> keys.contains(key));
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    return Greeting.decode(greeting)
        .map(some -> doors.get(some.to()))
        .orElse(fallback)
        .accepted(connection, greeting);
  }
}
