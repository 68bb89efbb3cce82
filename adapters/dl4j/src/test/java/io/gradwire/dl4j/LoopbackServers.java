package io.gradwire.dl4j;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.server.ParameterServer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.stream.Collectors;

/** Parameter servers on loopback, and workers that connect only to them. */
final class LoopbackServers implements AutoCloseable {

  private final List<ParameterServer> servers = new ArrayList<>();
  private final String consistency;

  LoopbackServers(int count, String consistency) {
    this(count, consistency, Duration.ofSeconds(5));
  }

  LoopbackServers(int count, String consistency, Duration peerTimeout) {
    this.consistency = consistency;
    for (int i = 0; i < count; i++) {
      servers.add(ParameterServer.builder().peerTimeout(peerTimeout).start());
    }
  }

  LoopbackServers(String consistency, ParameterServer.Builder only) {
    this.consistency = consistency;
    servers.add(only.start());
  }

  /** Replaces the first server by another on its port. */
  void restart(ParameterServer.Builder next) {
    int port = servers.get(0).port();
    servers.get(0).close();
    servers.set(0, next.bind("127.0.0.1:" + port).start());
  }

  String addresses() {
    return servers.stream()
        .map(server -> "127.0.0.1:" + server.port())
        .collect(Collectors.joining(","));
  }

  <T> T work(int rank, int size, int least, LocalGroup.Work<T> work) {
    try (Communicator world =
        Communicator.builder()
            .rank(rank)
            .size(size)
            .minMembers(least)
            .servers(addresses())
            .consistency(consistency)
            .callTimeout(Duration.ofMinutes(1))
            .threads(1)
            .build()) {
      return work.run(world);
    } catch (Exception e) {
      throw new CompletionException(e);
    }
  }

  <T> List<T> run(int size, LocalGroup.Work<T> work) {
    return LocalGroup.onThreads(size, rank -> work(rank, size, 1, work));
  }

  @Override
  public void close() {
    servers.forEach(ParameterServer::close);
  }
}
