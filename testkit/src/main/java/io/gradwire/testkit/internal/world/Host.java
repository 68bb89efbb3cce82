package io.gradwire.testkit.internal.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** A simulated process, with its sockets and its own clock. It can be frozen or killed, and is the {@link Network} of the protocol code that runs in it. */
public final class Host implements Network {
  /** The code that runs in a simulated process. */
  public interface Program {
    /** Handles the events that have arrived since the last call. */
    void react();

    void tick();

    /** Called after the process has been killed, to free what the operating system would have freed. */
    void died();
  }

  public final int machine;
  public final Fabric fabric;
  private final long tickNs;
  private final List<Socket> sockets = new ArrayList<>();
  private final Queue<Runnable> deferred = new ArrayDeque<>();
  private @Nullable Program program;
  private boolean alive = true;
  private boolean vanished;
  private int freezes;
  private long frozenAtNs;
  private long stoodNs;
  private int messagesToLive = Integer.MAX_VALUE;
  private boolean countsOnlyData;

  public Host(Fabric fabric, int machine, long tickNs) {
    this.fabric = fabric;
    this.machine = machine;
    this.tickNs = tickNs;
  }

  public void start(Program started) {
    program = started;
    later(tickNs, this::tick);
  }

  private void tick() {
    if (alive) {
      sockets.removeIf(Socket::isOver);
      List.copyOf(sockets).forEach(socket -> socket.tick(tickNs));
      requireNonNull(program).tick();
      later(tickNs, this::tick);
    }
  }

  /** Runs an action in this process after a delay, and after any freeze has ended. The action runs even if the process is dead, so that it can free buffers. */
  public void later(long delayNs, Runnable action) {
    fabric.timeline.after(delayNs, () -> run(action));
  }

  public void run(Runnable action) {
    if (freezes > 0 && alive) {
      deferred.add(action);
      return;
    }
    action.run();
    // Sometimes skip the reaction, because a real worker often finds several events waiting.
    if (alive && fabric.random.nextInt(10) > 0) {
      requireNonNull(program).react();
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
    return alive && freezes == 0;
  }

  public List<Socket> sockets() {
    return sockets;
  }

  public void freeze() {
    if (freezes++ == 0) {
      frozenAtNs = fabric.timeline.nowNs();
    }
  }

  public void thaw() {
    if (--freezes == 0) {
      stoodNs += fabric.timeline.nowNs() - frozenAtNs;
      runDeferred();
    }
  }

  private void runDeferred() {
    while (!deferred.isEmpty()) {
      run(deferred.remove());
    }
  }

  /** Makes the process crash after it has sent this many more messages. With {@code onlyData}, only a round's data messages count, which makes it likely that some peers can finish that round and others cannot. */
  public void crashAfter(int messages, boolean onlyData) {
    messagesToLive = messages;
    countsOnlyData = onlyData;
  }

  /** Counts a message that is about to be sent, and crashes the process if that is due. */
  public void sending(boolean isData) {
    if (alive && (fabric.isFatal() || ((isData || !countsOnlyData) && messagesToLive-- == 0))) {
      kill(false);
    }
  }

  /** Kills the process. Code that is running in it continues to its end, but has no visible effect. */
  public void kill(boolean silently) {
    if (alive) {
      fabric.timeline.note("machine " + machine + (silently ? " vanishes" : " crashes"));
      vanished = silently;
      exit();
      fabric.timeline.after(0, requireNonNull(program)::died);
    }
  }

  public void exit() {
    alive = false;
    sockets.forEach(Socket::exit);
    fabric.timeline.after(0, this::runDeferred);
  }

  @Override
  public void dial(Endpoint address, Party party, byte[] greeting, Connection.Listener listener) {
    if (alive) {
      Socket.dial(this, address, "", greeting, listener);
    }
  }

  @Override
  public boolean hasRelays() {
    return fabric.hasRelay();
  }

  /** The relay is not modelled as a machine, so a relayed connection uses the direct path between the two processes. */
  @Override
  public void dialThroughRelay(
      String key, long incarnation, byte[] greeting, Connection.Listener listener) {
    if (alive) {
      Socket.dial(this, fabric.relayedAddress(incarnation), "relay", greeting, listener);
    }
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return fabric.allocator.heapBuffer(bytes);
  }

  @Override
  public long nowNs() {
    return fabric.timeline.nowNs() - stoodNs;
  }

  @Override
  public long newIncarnation() {
    return fabric.random.nextLong();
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
