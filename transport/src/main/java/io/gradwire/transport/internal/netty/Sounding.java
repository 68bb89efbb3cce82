package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.Breadth;
import io.gradwire.transport.internal.pacing.Drain;

/** Measures a connection's round-trip time during large transfers, and requests more stripes or a smaller window accordingly. Its pings travel end to end on the first socket, so they include the path beyond a relay. Once there are stripes, the pings do not queue behind data. */
final class Sounding {
  /** A transfer counts as large when at least this many bytes are queued. */
  private static final int LARGE_BYTES = 32 * 1024;

  /** Below this round-trip time the reduced window still allows over 20 Gbit/s. */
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

  /** {@code fixedStripes} is {@link TransportSettings#connections}. */
  Sounding(Outflow outflow, Wire wire, Stripes stripes, Drain drain, int fixed) {
    this.outflow = outflow;
    this.wire = wire;
    this.stripes = stripes;
    this.drain = drain;
    this.fixed = fixed;
    // The congestion control of the relay's own socket is unknown.
    breadth = new Breadth(drain, wire.valve.paced() && wire.relay.isEmpty());
  }

  /** Returns whether the round-trip time is known to be too short for queue tuning to matter. */
  boolean isNear() {
    return breadth.isNear();
  }

  /** Call it before a message is written, so that the first ping precedes the message. */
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
      // The kernel's round-trip time may only be that to a proxy, so confirm it end to end.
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
