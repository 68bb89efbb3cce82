package io.gradwire.internal.group;

import io.gradwire.internal.mesh.Greeting;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Lets a worker's groups share its one port. A peer's greeting names the incarnation that it wants,
 * and the connection goes to the group that has it. Any thread may use it.
 */
final class Switchboard implements Transport.Acceptor {
  private final Map<Long, Transport.Acceptor> doors = new ConcurrentHashMap<>();
  private final Transport.Acceptor fallback;

  /** {@code fallback} gets the connections that no group wants, and hangs up on them. */
  Switchboard(Transport.Acceptor fallback) {
    this.fallback = fallback;
  }

  void add(long incarnation, Transport.Acceptor door) {
    doors.put(incarnation, door);
  }

  void remove(long incarnation) {
    doors.remove(incarnation);
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    return Greeting.decode(greeting)
        .map(some -> doors.get(some.to()))
        .orElse(fallback)
        .accepted(connection, greeting);
  }
}
