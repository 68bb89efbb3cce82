package io.gradwire.testkit.internal.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Transport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** The simulated network: which process listens at which address, which paths between machines are blocked, and how long a message takes. */
public final class Fabric {
  public static final long PEER_TIMEOUT_NS = 1000 * Timeline.MS;

  /** A listening port. */
  record Port(Host host, Transport.Acceptor acceptor) {}

  public final Timeline timeline;
  public final SplittableRandom random;

  /** How many unconsumed messages a connection accepts. */
  final int window;

  final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false, true);
  private final Map<Endpoint, Port> ports = new HashMap<>();
  private final Map<Long, Endpoint> registered = new HashMap<>();

  /** How many faults block each direction between two machines. */
  private final int[][] blocks;

  private final long usualLatencyNs;
  private long messages;
  private long fatalMessage = -1;

  public Fabric(
      Timeline timeline, SplittableRandom random, int machines, int window, long usualLatencyNs) {
    this.timeline = timeline;
    this.random = random;
    this.window = window;
    this.usualLatencyNs = usualLatencyNs;
    blocks = new int[machines][machines];
  }

  public void listen(Endpoint address, Host host, Transport.Acceptor acceptor) {
    ports.put(address, new Port(host, acceptor));
  }

  /** Makes the relay forward the dials for an incarnation to an address. The network has a relay from the first call on. */
  public void register(long incarnation, Endpoint address) {
    registered.put(incarnation, address);
  }

  boolean hasRelay() {
    return !registered.isEmpty();
  }

  Endpoint relayedAddress(long incarnation) {
    return requireNonNull(registered.get(incarnation));
  }

  /** Returns the port that a dial reaches, or null if the dial is refused. */
  @Nullable Port portAt(Endpoint address) {
    Port port = ports.get(address);
    return port == null || (!port.host.isAlive() && !port.host.hasVanished()) ? null : port;
  }

  public void block(int from, int to, int change) {
    blocks[from][to] += from == to ? 0 : change;
  }

  boolean carries(int from, int to) {
    return blocks[from][to] == 0;
  }

  /** Draws a latency: usually up to the typical one, and sometimes up to four times that, so that a message can be overtaken by whole rounds. */
  public long latencyNs() {
    return random.nextLong(usualLatencyNs * (random.nextInt(25) == 0 ? 4 : 1));
  }

  public long messages() {
    return messages;
  }

  /** Makes the process that is about to send the message with this number crash instead. */
  public void crashAt(long message) {
    fatalMessage = message;
  }

  /** Runs the remaining events after every process has ended, and checks that no buffer has leaked. */
  public void comeToRest(long deadlineNs) {
    while (timeline.step()) {
      Violation.unless(timeline.nowNs() < deadlineNs, () -> "events were still being scheduled after every process had ended");
    }
    long leaked = allocator.metric().usedHeapMemory();
    Violation.unless(leaked == 0, () -> leaked + " bytes of messages were never freed");
  }

  /** Counts a message, and returns whether its sender must crash. */
  boolean isFatal() {
    return messages++ == fatalMessage;
  }
}
