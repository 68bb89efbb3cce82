package io.gradwire.experiments.simulation.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A simulated process, with its sockets and its own clock. It can be frozen or killed, and is the
 * {@link ProtocolEnvironment} of the protocol code that runs in it.
 */
public final class SimProcess implements ProtocolEnvironment {
  /** The code that runs in a simulated process. */
  public interface Program {
    /** Handles the events that have arrived since the last call. */
    void processEvents();

    default void tick() {
      processEvents();
    }

    /** Called with each message that arrives, before the protocol gets it. */
    default void onMessage(ByteBuf message) {}

    /**
     * Called after the process has been killed, to free what the operating system would have freed.
     */
    void onKilled();
  }

  public final int machine;
  public final SimNetwork network;
  private final long tickNs;
  final List<SimSocket> sockets = new ArrayList<>();
  private final Queue<Runnable> deferred = new ArrayDeque<>();
  private @Nullable Program program;
  private boolean alive = true;
  private boolean vanished;
  private int freezeCount;
  private long frozenAtNs;
  private long totalFrozenNs;
  private int messagesUntilCrash = Integer.MAX_VALUE;
  private boolean countsOnlyData;
  private boolean hasSentData;

  public SimProcess(SimNetwork network, int machine, long tickNs) {
    this.network = network;
    this.machine = machine;
    this.tickNs = tickNs;
  }

  public void start(Program started) {
    program = started;
    schedule(tickNs, this::tick);
  }

  private void tick() {
    if (alive) {
      sockets.removeIf(SimSocket::hasEnded);
      // A listener may dial, so count the sockets first.
      for (int i = 0, count = sockets.size(); i < count; i++) {
        sockets.get(i).tick(tickNs);
      }
      requireNonNull(program).tick();
      schedule(tickNs, this::tick);
    }
  }

  /**
   * Runs an action in this process after a delay, and after any freeze has ended. The action runs
   * even if the process is dead, so that it can free buffers.
   */
  public void schedule(long delayNs, Runnable action) {
    network.scheduler.schedule(delayNs, () -> run(action));
  }

  void run(Runnable action) {
    if (freezeCount > 0 && alive) {
      deferred.add(action);
      return;
    }
    action.run();
    // Sometimes skip the reaction, because a real worker often finds several events waiting.
    if (alive && network.random.nextInt(10) > 0) {
      requireNonNull(program).processEvents();
    }
  }

  public boolean isAlive() {
    return alive;
  }

  public boolean hasVanished() {
    return vanished;
  }

  /** Whether the process is alive and not frozen, and so sends heartbeats. */
  public boolean isRunning() {
    return alive && freezeCount == 0;
  }

  public List<SimSocket> openSockets() {
    return sockets.stream().filter(SimSocket::isOpen).toList();
  }

  void onMessage(ByteBuf message) {
    requireNonNull(program).onMessage(message);
  }

  void freeze(long durationNs) {
    if (freezeCount++ == 0) {
      frozenAtNs = network.scheduler.nowNs();
    }
    network.scheduler.schedule(durationNs, this::unfreeze);
  }

  private void unfreeze() {
    if (--freezeCount == 0) {
      totalFrozenNs += network.scheduler.nowNs() - frozenAtNs;
      runDeferred();
    }
  }

  private void runDeferred() {
    while (!deferred.isEmpty()) {
      run(deferred.remove());
    }
  }

  /**
   * Makes the process crash after a few more messages. Often only a round's data messages or a
   * disk's writes count, which makes it likely that some peers can finish that round and others
   * cannot.
   */
  void crashSoon() {
    int peers = openSockets().size();
    countsOnlyData = hasSentData && network.random.nextInt(3) > 0;
    messagesUntilCrash =
        countsOnlyData
            ? 1 + network.random.nextInt(Math.max(1, peers - 2))
            : network.random.nextInt(2 * peers + 3);
  }

  /** Counts a message that is about to be sent, and crashes the process if that is due. */
  public void beforeSend(boolean isData) {
    hasSentData |= isData;
    if (alive
        && (network.countMessageAndCheckCrash()
            || ((isData || !countsOnlyData) && messagesUntilCrash-- == 0))) {
      kill(false);
    }
  }

  /**
   * Kills the process. Code that is running in it continues to its end, but has no visible effect.
   */
  public void kill(boolean silently) {
    if (alive) {
      network.scheduler.log("machine " + machine + (silently ? " vanishes" : " crashes"));
      vanished = silently;
      exit();
      network.scheduler.schedule(0, requireNonNull(program)::onKilled);
    }
  }

  public void exit() {
    alive = false;
    sockets.forEach(SimSocket::exit);
    network.scheduler.schedule(0, this::runDeferred);
  }

  @Override
  public void dial(
      HostPort address, ExpectedPeer expectedPeer, byte[] hello, Connection.Listener listener) {
    if (alive) {
      SimSocket.dial(this, address, "", hello, listener);
    }
  }

  @Override
  public boolean hasRelays() {
    return network.hasRelay();
  }

  /**
   * The relay is not modelled as a machine, so a relayed connection uses the direct path between
   * the two processes.
   */
  @Override
  public void dialThroughRelay(
      String key, long incarnation, byte[] hello, Connection.Listener listener) {
    if (alive) {
      SimSocket.dial(this, network.relayedAddress(incarnation), "relay", hello, listener);
    }
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return network.allocator.heapBuffer(bytes);
  }

  @Override
  public long nowNs() {
    return network.scheduler.nowNs() - totalFrozenNs;
  }

  @Override
  public double randomFraction() {
    return network.random.nextDouble();
  }

  @Override
  public long newIncarnation() {
    return network.random.nextLong();
  }

  @Override
  public boolean measuresLinks() {
    return true;
  }

  @Override
  public long bytesSent() {
    return 0;
  }

  @Override
  public long bytesReceived() {
    return 0;
  }
}
