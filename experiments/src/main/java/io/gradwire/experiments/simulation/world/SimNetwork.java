package io.gradwire.experiments.simulation.world;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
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

  public final SimScheduler scheduler = new SimScheduler();
  public final SplittableRandom random;

  /** How many unconsumed messages a connection accepts. */
  final int window;

  final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false, true);
  private final Map<HostPort, Port> ports = new HashMap<>();
  private final Map<Long, HostPort> relayTargets = new HashMap<>();

  /** For each direction between two machines, when the faults that block it end. */
  private final long[][] blockedUntilNs;

  private final long typicalLatencyNs;
  private final long fatalMessage;
  private long messageCount;

  /**
   * The process that is about to send the message numbered {@code fatalMessage} crashes instead.
   */
  public SimNetwork(SimScenario scenario, SplittableRandom random, long fatalMessage) {
    this.random = random;
    this.fatalMessage = fatalMessage;
    window = scenario.window();
    typicalLatencyNs = scenario.latencyNs();
    blockedUntilNs = new long[scenario.machines()][scenario.machines()];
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

  /** Blocks the paths between two sets of machines, given as bit masks, in one direction. */
  void block(int senders, int receivers, long durationNs) {
    for (int from = 0; from < blockedUntilNs.length; from++) {
      for (int to = 0; to < blockedUntilNs.length; to++) {
        if (from != to && ((senders >> from) & (receivers >> to) & 1) == 1) {
          blockedUntilNs[from][to] =
              Math.max(blockedUntilNs[from][to], scheduler.nowNs() + durationNs);
        }
      }
    }
  }

  boolean isPathOpen(int from, int to) {
    return blockedUntilNs[from][to] <= scheduler.nowNs();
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

  /**
   * Runs the remaining events after every process has ended, and checks that no buffer has leaked.
   */
  public void drain(long deadlineNs) {
    while (scheduler.step()) {
      check(
          scheduler.nowNs() < deadlineNs,
          "events were still being scheduled after every process had ended");
    }
    long leaked = allocator.metric().usedHeapMemory();
    check(leaked == 0, "%s bytes of messages were never freed", leaked);
  }

  /** Counts a message, and returns whether its sender must crash. */
  boolean countMessageAndCheckCrash() {
    return messageCount++ == fatalMessage;
  }
}
