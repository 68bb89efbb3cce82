package io.gradwire.transport.internal.pacing;

/**
 * Decides how many stripes (sockets) a connection uses for its large messages.
 * <p>If bytes wait to be sent while the round-trip time shows no queueing, then the link has spare capacity and TCP is the limit: after a loss, in slow start after an idle period, or through its buffer sizes. Each of these limits applies per socket, so the count doubles for as long as that helps. BBR finds the link's rate by itself and builds no queue, so under BBR only the buffer limit counts.
 */
public final class Breadth {
  /** Below this round-trip time, a single socket recovers quickly enough. */
  public static final long FAR_NS = 5_000_000;

  private static final int FIRST_STRIPES = 4;
  private static final double ROUND_TRIPS_PER_SAMPLE = 2.5;
  private static final double BUSY = 0.9;
  private static final double QUEUED = 1.25;
  private static final double GAIN = 1.15;

  /** A rate below this fraction of the rate at the last doubling means that the path has changed. */
  private static final double WORSE = 0.6;

  /** Linux's default buffers let one socket have about twice this many bytes in flight. */
  private static final double ROOMY_BYTES = 1.5e6;

  private static final double PLANNED_BYTES = 1e6;

  /** This plus one round trip is TCP's retransmission timeout, after which it shrinks an idle window. */
  private static final long PAUSE_NS = 200_000_000;

  private static final double FIRST_WINDOW_BYTES = 14_480;

  private final Drain drain;
  private final boolean bbr;
  private long shortestNs = Long.MAX_VALUE;
  private int wanted;
  private double rateAtDoubling;
  private long sentNs;
  private long burstBytes;
  private long startNs;
  private long startBytes;
  private long startBusyNs;
  private long roundTripsNs;
  private int roundTrips;

  public Breadth(Drain drain, boolean bbr) {
    this.drain = drain;
    this.bbr = bbr;
  }

  /** Returns 0 while the connection's first socket is enough. */
  public int wanted() {
    return wanted;
  }

  /** Records a round-trip time that was measured without any of our data queued. */
  public void unloaded(long roundTripNs) {
    shortestNs = Math.min(shortestNs, roundTripNs);
    if (shortestNs >= FAR_NS && !bbr) {
      wanted = Math.max(wanted, FIRST_STRIPES);
    }
  }

  public boolean isNear() {
    return shortestNs < FAR_NS;
  }

  /** Call it before sending a large message. After an idle period each socket restarts from its initial window, so there should be enough sockets for those windows to fill the path or to hold the whole transfer. */
  public void sending(long nowNs, int bytes) {
    if (!bbr
        && !isNear()
        && burstBytes > 0
        && nowNs - sentNs - PAUSE_NS > shortestNs
        && drain.waiting() == 0) {
      double useful = Math.min((double) burstBytes, drain.rate() * (double) shortestNs);
      wanted = Math.max(wanted, (int) (useful / FIRST_WINDOW_BYTES));
      burstBytes = 0;
    }
    burstBytes += bytes;
    sentNs = nowNs;
  }

  public void begin(long nowNs) {
    startNs = nowNs;
    startBytes = drain.bytes();
    startBusyNs = drain.busyNs(nowNs);
    roundTripsNs = 0;
    roundTrips = 0;
  }

  /** Records a round-trip time measured during a transfer, with the number of open stripes. */
  public void observe(long nowNs, long roundTripNs, int stripes) {
    shortestNs = Math.min(shortestNs, roundTripNs);
    roundTripsNs += roundTripNs;
    roundTrips++;
    double elapsedNs = (double) (nowNs - startNs);
    if (stripes < wanted || isNear()) {
      begin(nowNs);
    } else if (elapsedNs >= ROUND_TRIPS_PER_SAMPLE * (double) shortestNs) {
      double rate = (double) (drain.bytes() - startBytes) / elapsedNs;
      boolean starved =
          (double) (drain.busyNs(nowNs) - startBusyNs) >= BUSY * elapsedNs
              && (double) roundTripsNs < QUEUED * (double) shortestNs * roundTrips;
      double inFlight = rate * (double) shortestNs;
      if (inFlight > ROOMY_BYTES * Math.max(1, wanted)) {
        wanted = (int) Math.ceil(inFlight / PLANNED_BYTES);
      }
      if (starved && !bbr && (rate > GAIN * rateAtDoubling || rate < WORSE * rateAtDoubling)) {
        rateAtDoubling = rate;
        wanted = Math.max(wanted, 2 * stripes);
      }
      begin(nowNs);
    }
  }
}
