package io.gradwire.transport.internal.pacing;

/**
 * Decides how many stripes (sockets) a connection uses for its large messages.
 *
 * <p>If bytes wait to be sent while the round-trip time shows no queueing, then the link has spare
 * capacity and TCP is the limit: after a loss, in slow start after an idle period, or through its
 * buffer sizes. Each of these limits applies per socket, so the count doubles for as long as that
 * helps. BBR finds the link's rate by itself and builds no queue, so under BBR only the buffer
 * limit counts.
 */
public final class StripeCountController {
  /** Below this round-trip time, a single socket recovers quickly enough. */
  public static final long MIN_RTT_FOR_STRIPES_NS = 5_000_000;

  private static final int INITIAL_STRIPES = 4;
  private static final double ROUND_TRIPS_PER_SAMPLE = 2.5;
  private static final double BUSY_FRACTION = 0.9;
  private static final double QUEUEING_RTT_RATIO = 1.25;
  private static final double MIN_GAIN_RATIO = 1.15;

  /**
   * A rate below this fraction of the rate at the last doubling means that the path has changed.
   */
  private static final double PATH_CHANGE_RATIO = 0.6;

  /** Linux's default buffers let one socket have about twice this many bytes in flight. */
  private static final double MAX_IN_FLIGHT_BYTES = 1.5e6;

  private static final double TARGET_IN_FLIGHT_BYTES = 1e6;

  /**
   * This plus one round trip is TCP's retransmission timeout, after which it shrinks an idle
   * window.
   */
  private static final long IDLE_TIMEOUT_NS = 200_000_000;

  private static final double INITIAL_WINDOW_BYTES = 14_480;

  private final SendQueueSizer queueSizer;
  private final boolean bbr;
  private long minRttNs = Long.MAX_VALUE;
  private int wantedStripes;
  private double rateAtDoubling;
  private long lastSendNs;
  private long burstBytes;
  private long startNs;
  private long startBytes;
  private long startBusyNs;
  private long roundTripsNs;
  private int roundTrips;

  public StripeCountController(SendQueueSizer queueSizer, boolean bbr) {
    this.queueSizer = queueSizer;
    this.bbr = bbr;
  }

  /** Returns 0 while the connection's first socket is enough. */
  public int wantedStripes() {
    return wantedStripes;
  }

  /** Records a round-trip time that was measured without any of our data queued. */
  public void observeIdleRtt(long roundTripNs) {
    minRttNs = Math.min(minRttNs, roundTripNs);
    if (minRttNs >= MIN_RTT_FOR_STRIPES_NS && !bbr) {
      wantedStripes = Math.max(wantedStripes, INITIAL_STRIPES);
    }
  }

  public boolean isLowLatency() {
    return minRttNs < MIN_RTT_FOR_STRIPES_NS;
  }

  /**
   * Call it before sending a large message. After an idle period each socket restarts from its
   * initial window, so there should be enough sockets for those windows to fill the path or to hold
   * the whole transfer.
   */
  public void beforeSend(long nowNs, int bytes) {
    if (!bbr
        && !isLowLatency()
        && burstBytes > 0
        && nowNs - lastSendNs - IDLE_TIMEOUT_NS > minRttNs
        && queueSizer.waitingBytes() == 0) {
      double usefulBytes = Math.min((double) burstBytes, queueSizer.rate() * (double) minRttNs);
      wantedStripes = Math.max(wantedStripes, (int) (usefulBytes / INITIAL_WINDOW_BYTES));
      burstBytes = 0;
    }
    burstBytes += bytes;
    lastSendNs = nowNs;
  }

  public void beginSample(long nowNs) {
    startNs = nowNs;
    startBytes = queueSizer.totalBytes();
    startBusyNs = queueSizer.busyNs(nowNs);
    roundTripsNs = 0;
    roundTrips = 0;
  }

  /** Records a round-trip time measured during a transfer, with the number of open stripes. */
  public void observe(long nowNs, long roundTripNs, int stripes) {
    minRttNs = Math.min(minRttNs, roundTripNs);
    roundTripsNs += roundTripNs;
    roundTrips++;
    double elapsedNs = (double) (nowNs - startNs);
    if (stripes < wantedStripes || isLowLatency()) {
      beginSample(nowNs);
    } else if (elapsedNs >= ROUND_TRIPS_PER_SAMPLE * (double) minRttNs) {
      double rate = (double) (queueSizer.totalBytes() - startBytes) / elapsedNs;
      boolean limitedByTcp =
          (double) (queueSizer.busyNs(nowNs) - startBusyNs) >= BUSY_FRACTION * elapsedNs
              && (double) roundTripsNs < QUEUEING_RTT_RATIO * (double) minRttNs * roundTrips;
      double inFlight = rate * (double) minRttNs;
      if (inFlight > MAX_IN_FLIGHT_BYTES * Math.max(1, wantedStripes)) {
        wantedStripes = (int) Math.ceil(inFlight / TARGET_IN_FLIGHT_BYTES);
      }
      if (limitedByTcp
          && !bbr
          && (rate > MIN_GAIN_RATIO * rateAtDoubling
              || rate < PATH_CHANGE_RATIO * rateAtDoubling)) {
        rateAtDoubling = rate;
        wantedStripes = Math.max(wantedStripes, 2 * stripes);
      }
      beginSample(nowNs);
    }
  }
}
