package io.gradwire.testkit.internal;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** The network between the machines: who listens where, and which paths carry bytes. */
final class Fabric {
  /** A listening port. */
  record Port(Host host, Transport.Acceptor acceptor) {}

  final Timeline timeline;
  final SplittableRandom random;
  final Scenario scenario;
  final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false, true);
  private final Map<Endpoint, Port> ports = new HashMap<>();

  /** How many faults block each direction between two machines. */
  private final int[][] blocks;

  private long messages;
  private long fatalMessage = -1;

  Fabric(Timeline timeline, SplittableRandom random, Scenario scenario) {
    this.timeline = timeline;
    this.random = random;
    this.scenario = scenario;
    blocks = new int[scenario.size() + 1][scenario.size() + 1];
  }

  void listen(Endpoint address, Host host, Transport.Acceptor acceptor) {
    ports.put(address, new Port(host, acceptor));
  }

  /** What a dial reaches, or null if it is refused. */
  @Nullable Port portAt(Endpoint address) {
    Port port = ports.get(address);
    return port == null || (!port.host.isAlive() && !port.host.hasVanished()) ? null : port;
  }

  void block(int from, int to, int change) {
    blocks[from][to] += from == to ? 0 : change;
  }

  boolean carries(int from, int to) {
    return blocks[from][to] == 0;
  }

  /**
   * Mostly near the scenario's, and now and then far more, so that messages overtake whole rounds.
   */
  long latencyNs() {
    return random.nextLong(scenario.latencyNs() * (random.nextInt(25) == 0 ? 4 : 1));
  }

  long messages() {
    return messages;
  }

  /** Has whoever is about to send the message of this number die instead. */
  void crashAt(long message) {
    fatalMessage = message;
  }

  /** Counts a message, and returns whether it is its sender's end. */
  boolean isFatal() {
    return messages++ == fatalMessage;
  }
}
