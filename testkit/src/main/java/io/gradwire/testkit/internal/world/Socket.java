package io.gradwire.testkit.internal.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Control;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** One end of a simulated connection. It follows the transport's contract: messages arrive in order, a window limits the unconsumed ones, silence for half the peer timeout reports a stall, and silence for the whole timeout ends the connection. A blocked path delays messages and loses none, as with TCP. */
public final class Socket implements Connection {
  private static final InetSocketAddress NOWHERE =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
  private static final long RETRANSMIT_NS = 100 * Timeline.MS;
  private static final int DATA = 2;
  private static final String BROKE = "lost its connection";

  /** An event in flight to the other end, with the actions for its delivery and for its loss. */
  private record Segment(Runnable arrive, Runnable lose) {}

  private final Host host;
  private final Fabric fabric;
  private final int farMachine;
  private final String relay;
  private final Queue<Segment> inFlight = new ArrayDeque<>();
  private @Nullable Socket far;
  private @Nullable Listener listener;
  private boolean shaken;
  private boolean leaving;
  private boolean over;
  private boolean swallows;
  private boolean stalled;
  private long silentNs;
  private int unconsumed;
  private long lastArrivalNs;
  private boolean retransmitting;
  private boolean isControl;

  private Socket(Host host, int farMachine, String relay) {
    this.relay = relay;
    this.host = host;
    this.farMachine = farMachine;
    fabric = host.fabric;
    host.sockets().add(this);
  }

  static void dial(Host host, Endpoint address, String relay, byte[] greeting, Listener listener) {
    Socket near = new Socket(host, Integer.parseInt(address.host().substring(1)), relay);
    near.listener = listener;
    near.transmit(() -> near.knock(address, greeting), () -> {});
  }

  private void knock(Endpoint address, byte[] greeting) {
    Fabric.Port port = fabric.portAt(address);
    if (port == null) {
      if (fabric.carries(farMachine, host.machine)) {
        host.later(fabric.latencyNs(), () -> end(Ending.REFUSED, "cannot be reached"));
      }
    } else if (port.host().isAlive()) {
      Socket accepted = new Socket(port.host(), host.machine, relay);
      accepted.far = this;
      far = accepted;
      port.host()
          .run(
              () -> {
                if (!accepted.over) {
                  accepted.shaken = true;
                  accepted.toFar(Socket::shake, () -> {});
                  accepted.listener = port.acceptor().accepted(accepted, greeting);
                }
              });
    }
  }

  private void shake() {
    shaken = true;
    silentNs = 0;
    requireNonNull(listener).opened(this);
  }

  private void toFar(Consumer<Socket> arrive, Runnable lose) {
    transmit(
        () -> {
          Socket other = far;
          if (other == null) {
            lose.run();
          } else {
            other.host.run(
                () -> {
                  if (other.over) {
                    lose.run();
                  } else {
                    arrive.accept(other);
                  }
                });
          }
        },
        lose);
  }

  private void transmit(Runnable arrive, Runnable lose) {
    inFlight.add(new Segment(arrive, lose));
    long nowNs = fabric.timeline.nowNs();
    lastArrivalNs = Math.max(lastArrivalNs, nowNs + fabric.latencyNs());
    fabric.timeline.after(lastArrivalNs - nowNs, () -> carry(1));
  }

  private void carry(int count) {
    if (retransmitting) {
      return;
    }
    for (int i = 0; i < count && !inFlight.isEmpty(); i++) {
      if (swallows) {
        inFlight.remove().lose.run();
      } else if (fabric.carries(host.machine, farMachine)) {
        inFlight.remove().arrive.run();
      } else {
        retransmitting = true;
        fabric.timeline.after(
            RETRANSMIT_NS,
            () -> {
              retransmitting = false;
              carry(inFlight.size());
            });
        return;
      }
    }
  }

  private void loseInFlight() {
    while (!inFlight.isEmpty()) {
      inFlight.remove().lose.run();
    }
  }

  boolean isOver() {
    return over;
  }

  public boolean isOpen() {
    return shaken && !over;
  }

  public int farMachine() {
    return farMachine;
  }

  void tick(long tickNs) {
    boolean heard =
        shaken
            && far != null
            && !far.over
            && !far.swallows
            && far.host.isRunning()
            && fabric.carries(farMachine, host.machine);
    silentNs = heard ? 0 : silentNs + tickNs;
    if (silentNs > Fabric.PEER_TIMEOUT_NS) {
      end(Ending.SILENT, "sent nothing");
    } else if (isOpen() && stalled != (silentNs > Fabric.PEER_TIMEOUT_NS / 2)) {
      stalled = !stalled;
      requireNonNull(listener).stalled(stalled);
    }
  }

  private void end(Ending ending, String reason) {
    if (!over) {
      over = true;
      toFar(other -> other.end(Ending.BROKEN, BROKE), () -> {});
      if (listener != null && host.isAlive()) {
        listener.closed(ending, reason);
      }
    }
  }

  /** Called when the process has exited. Messages that the kernel had accepted may still arrive, unless the machine has vanished too. */
  void exit() {
    if (!over && !leaving && (host.hasVanished() || fabric.random.nextInt(4) == 0)) {
      loseInFlight();
    }
    swallows |= host.hasVanished();
    end(Ending.DROPPED, BROKE);
  }

  /** Resets the connection, and drops the messages in flight. */
  public void cut() {
    for (Socket end : List.of(this, requireNonNull(far))) {
      end.swallows = true;
      end.host.later(fabric.latencyNs(), () -> end.end(Ending.BROKEN, BROKE));
    }
  }

  /** Silently drops everything that this end sends from now on. */
  public void swallow() {
    swallows = true;
  }

  /** A control connection is always writable, because the coordinator sends no bulk data and treats a full window as a dead worker. */
  @Override
  public boolean isWritable() {
    return unconsumed < fabric.window || isControl;
  }

  @Override
  public void send(ByteBuf message) {
    int kind = message.getUnsignedByte(message.readerIndex());
    host.sending(kind == DATA);
    if (over || leaving) {
      message.release();
      return;
    }
    isControl = kind >= Control.FIRST_TYPE;
    // Copy the message, because the sender may modify it for another connection.
    ByteBuf bytes = host.allocate(message.readableBytes()).writeBytes(message);
    message.release();
    unconsumed++;
    toFar(
        other -> requireNonNull(other.listener).received(new Parcel(bytes, this::consumed)),
        bytes::release);
  }

  private void consumed() {
    if (unconsumed >= fabric.window) {
      host.later(fabric.latencyNs(), () -> unconsumed--);
    } else {
      unconsumed--;
    }
  }

  @Override
  public void flush() {}

  @Override
  public void close() {
    if (!over && !leaving) {
      leaving = true;
      toFar(other -> other.end(Ending.GOODBYE, "closed its connection"), () -> {});
    }
  }

  @Override
  public void abort() {
    host.later(0, () -> end(Ending.BROKEN, BROKE));
  }

  @Override
  public String relay() {
    return relay;
  }

  @Override
  public InetSocketAddress remoteAddress() {
    return NOWHERE;
  }
}
