package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.SendQueueSizer;
import io.gradwire.transport.internal.pacing.StripeCountController;

/**
 * Measures a connection's round-trip time during large transfers, and requests more stripes or a
 * smaller window accordingly. Its pings travel end to end on the first socket, so they include the
 * path beyond a relay. Once there are stripes, the pings do not queue behind data.
 */
final class RoundTripProbe {
  /** A transfer counts as large when at least this many bytes are queued. */
  private static final int LARGE_TRANSFER_BYTES = 32 * 1024;

  /** Below this round-trip time the reduced window still allows over 20 Gbit/s. */
  private static final long SHORT_RTT_NS = 500_000;

  private final OutboundQueue outbound;
  private final StripeSet stripeSet;
  private final SendQueueSizer queueSizer;
  private final StripeCountController stripeController;
  private final MeteredSocket socket;
  private final int fixedStripes;
  private boolean hasIdleRtt;
  private boolean pinging;
  private boolean windowShrunk;
  private long pingedNs;
  private int requestedStripes;

  /** {@code fixedStripes} is {@link TransportSettings#connections}. */
  RoundTripProbe(
      OutboundQueue outbound,
      MeteredSocket socket,
      StripeSet stripeSet,
      SendQueueSizer queueSizer,
      int fixedStripes) {
    this.outbound = outbound;
    this.socket = socket;
    this.stripeSet = stripeSet;
    this.queueSizer = queueSizer;
    this.fixedStripes = fixedStripes;
    // The congestion control of the relay's own socket is unknown.
    stripeController =
        new StripeCountController(queueSizer, socket.socketControl.paced && socket.relay.isEmpty());
  }

  /** Returns whether the round-trip time is known to be too short for queue tuning to matter. */
  boolean isLowLatency() {
    return stripeController.isLowLatency();
  }

  /** Call it before a message is written, so that the first ping precedes the message. */
  void beforeSend(int bytes) {
    if (queueSizer.waitingBytes() + bytes < LARGE_TRANSFER_BYTES) {
      return;
    }
    stripeController.beforeSend(System.nanoTime(), bytes);
    if (!hasIdleRtt && socket.relay.isEmpty()) {
      long roundTripNs =
          socket.remote.getAddress().isLoopbackAddress() ? 1 : socket.socketControl.roundTripNs();
      hasIdleRtt = roundTripNs > 0;
      if (hasIdleRtt) {
        stripeController.observeIdleRtt(roundTripNs);
      }
    }
    requestStripes();
    if (!pinging
        && fixedStripes == 0
        && !isLowLatency()
        && stripeSet.openStripes().size() < stripeSet.maxStripes()) {
      stripeController.beginSample(System.nanoTime());
      ping();
    } else if (!pinging && !windowShrunk && isLowLatency() && queueSizer.waitingBytes() == 0) {
      // The kernel's round-trip time may only be that to a proxy, so confirm it end to end.
      ping();
    }
  }

  private void ping() {
    pinging = true;
    pingedNs = System.nanoTime();
    outbound.writeControl(SocketFrameType.PING);
  }

  void onPong() {
    if (!pinging) {
      return;
    }
    pinging = false;
    long nowNs = System.nanoTime();
    if (!hasIdleRtt) {
      hasIdleRtt = true;
      stripeController.observeIdleRtt(nowNs - pingedNs);
    }
    if (!windowShrunk && nowNs - pingedNs < SHORT_RTT_NS) {
      windowShrunk = true;
      outbound.shrinkWindow();
    }
    stripeController.observe(nowNs, nowNs - pingedNs, stripeSet.openStripes().size());
    requestStripes();
    if (queueSizer.waitingBytes() > 0
        && !isLowLatency()
        && stripeSet.openStripes().size() < stripeSet.maxStripes()) {
      ping();
    }
  }

  private void requestStripes() {
    int wanted =
        Math.min(
            stripeSet.maxStripes(),
            fixedStripes > 0 ? fixedStripes : stripeController.wantedStripes());
    if (wanted > requestedStripes) {
      requestedStripes = wanted;
      if (!stripeSet.growTo(wanted)) {
        outbound.writeControl(SocketFrameType.ADD_STRIPES, StreamId.MAIN, wanted);
      }
    }
  }
}
