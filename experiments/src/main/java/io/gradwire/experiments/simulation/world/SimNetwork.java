package io.gradwire.experiments.simulation.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/**
 * The simulated network: which process listens at which address, which paths between machines are
 * blocked, and how long a message takes.
 */
public final class SimNetwork {
  public static final long PEER_TIMEOUT_NS = 1000 * SimScheduler.MS;

  /** A listening port. */
  record Port(SimProcess process, Transport.Acceptor acceptor) {}

  public final SimScheduler scheduler;
  public final SplittableRandom random;

  /** How many unconsumed messages a connection accepts. */
  final int window;

  final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false, true);
  private final Map<HostPort, Port> ports = new HashMap<>();
  private final Map<Long, HostPort> relayTargets = new HashMap<>();

  /** How many faults block each direction between two machines. */
  private final int[][] blockCounts;

  private final long typicalLatencyNs;
  private long messageCount;
  private long fatalMessage = -1;

  public SimNetwork(
      SimScheduler scheduler,
      SplittableRandom random,
      int machines,
      int window,
      long typicalLatencyNs) {
    this.scheduler = scheduler;
    this.random = random;
    this.window = window;
    this.typicalLatencyNs = typicalLatencyNs;
    blockCounts = new int[machines][machines];
  }

  public void listen(HostPort address, SimProcess process, Transport.Acceptor acceptor) {
    ports.put(address, new Port(process, acceptor));
  }

  /**
   * Makes the relay forward the dials for an incarnation to an address. The network has a relay
   * from the first call on.
   */
  public void registerAtRelay(long incarnation, HostPort address) {
    relayTargets.put(incarnation, address);
  }

  boolean hasRelay() {
    return !relayTargets.isEmpty();
  }

  HostPort relayedAddress(long incarnation) {
    return requireNonNull(relayTargets.get(incarnation));
  }

  /** Returns the port that a dial reaches, or null if the dial is refused. */
  @Nullable Port portAt(HostPort address) {
    Port port = ports.get(address);
    return port == null || (!port.process.isAlive() && !port.process.hasVanished()) ? null : port;
  }

  public void adjustBlockCount(int from, int to, int change) {
    blockCounts[from][to] += from == to ? 0 : change;
  }

  boolean isPathOpen(int from, int to) {
    return blockCounts[from][to] == 0;
  }

  /**
   * Draws a latency: usually up to the typical one, and sometimes up to four times that, so that a
   * message can be overtaken by whole rounds.
   */
  public long randomLatencyNs() {
    return random.nextLong(typicalLatencyNs * (random.nextInt(25) == 0 ? 4 : 1));
  }

  public long messageCount() {
    return messageCount;
  }

  /** Makes the process that is about to send the message with this number crash instead. */
  public void crashAt(long message) {
    fatalMessage = message;
  }

  /**
   * Runs the remaining events after every process has ended, and checks that no buffer has leaked.
   */
  public void drain(long deadlineNs) {
    while (scheduler.step()) {
      InvariantViolation.check(
          scheduler.nowNs() < deadlineNs,
          () -> "events were still being scheduled after every process had ended");
    }
    long leaked = allocator.metric().usedHeapMemory();
    InvariantViolation.check(leaked == 0, () -> leaked + " bytes of messages were never freed");
  }

  /** Counts a message, and returns whether its sender must crash. */
  boolean countMessageAndCheckCrash() {
    return messageCount++ == fatalMessage;
  }
}
