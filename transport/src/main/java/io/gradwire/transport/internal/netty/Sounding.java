package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.Breadth;
import io.gradwire.transport.internal.pacing.Drain;

/**
 * Times round trips while a large transfer lasts, and asks for the stripes, or the narrow window,
 * that they call for. Its pings go end to end on the connection's first socket, so they see through
 * a relay, and once there are stripes they wait for nothing but the path.
 */
final class Sounding {
  /** With less than this waiting, a transfer is not large. */
  private static final int LARGE_BYTES = 32 * 1024;

  /** A narrow window fills a path of this round trip at over 20 Gbit/s. */
  private static final long SHORT_NS = 500_000;

  private final Outflow outflow;
  private final Stripes stripes;
  private final Drain drain;
  private final Breadth breadth;
  private final Wire wire;
  private final int fixed;
  private boolean surveyed;
  private boolean pinging;
  private boolean narrowed;
  private long pingedNs;
  private int asked;

  /** {@code fixed} is {@link TransportSettings#connections}. */
  Sounding(Outflow outflow, Wire wire, Stripes stripes, Drain drain, int fixed) {
    this.outflow = outflow;
    this.wire = wire;
    this.stripes = stripes;
    this.drain = drain;
    this.fixed = fixed;
    // What the relay's own socket runs is not known.
    breadth = new Breadth(drain, wire.valve.paced() && wire.relay.isEmpty());
  }

  /** Whether the path is known to be so short that its queues need no care. */
  boolean isNear() {
    return breadth.isNear();
  }

  /** Call it before a message is written, so that the first ping goes ahead of it. */
  void sending(int bytes) {
    if (drain.waiting() + bytes < LARGE_BYTES) {
      return;
    }
    breadth.sending(System.nanoTime(), bytes);
    if (!surveyed && wire.relay.isEmpty()) {
      long roundTripNs =
          wire.remote.getAddress().isLoopbackAddress() ? 1 : wire.valve.roundTripNs();
      surveyed = roundTripNs > 0;
      if (surveyed) {
        breadth.unloaded(roundTripNs);
      }
    }
    ask();
    if (!pinging && fixed == 0 && !isNear() && stripes.open().size() < stripes.most()) {
      breadth.begin(System.nanoTime());
      ping();
    } else if (!pinging && !narrowed && isNear() && drain.waiting() == 0) {
      // The socket's own round trip may only be that to a proxy.
      ping();
    }
  }

  private void ping() {
    pinging = true;
    pingedNs = System.nanoTime();
    outflow.writeControl(FrameType.PING);
  }

  void ponged() {
    if (!pinging) {
      return;
    }
    pinging = false;
    long nowNs = System.nanoTime();
    if (!surveyed) {
      surveyed = true;
      breadth.unloaded(nowNs - pingedNs);
    }
    if (!narrowed && nowNs - pingedNs < SHORT_NS) {
      narrowed = true;
      outflow.narrow();
    }
    breadth.observe(nowNs, nowNs - pingedNs, stripes.open().size());
    ask();
    if (drain.waiting() > 0 && !isNear() && stripes.open().size() < stripes.most()) {
      ping();
    }
  }

  private void ask() {
    int wanted = Math.min(stripes.most(), fixed > 0 ? fixed : breadth.wanted());
    if (wanted > asked) {
      asked = wanted;
      if (!stripes.widenTo(wanted)) {
        outflow.writeControl(FrameType.WIDEN, wanted);
      }
    }
  }
}
