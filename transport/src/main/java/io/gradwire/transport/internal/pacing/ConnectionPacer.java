package io.gradwire.transport.internal.pacing;

import io.gradwire.transport.internal.TimerClock;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Limits the busy sockets of one worker to equal rates, which together just fill its link.
 *
 * <p>Without limits, TCP connections that share a link settle at unequal rates. A collective ends
 * with the slowest one, which takes seconds to claim the bandwidth that the others have freed. The
 * pacer buffers nothing: it only sets limits, and the kernel enforces them even while this thread
 * waits for a CPU.
 */
public final class ConnectionPacer {
  /** Below this round-trip time, TCP adapts quickly enough by itself. */
  private static final long MIN_PACED_RTT_NS = 10_000_000;

  /** A socket with at most this many bytes in flight is neither limited nor polled. */
  private static final int BUSY_BYTES = 32 * 1024;

  private static final int POLLS_PER_ROUND_TRIP = 4;

  /** Acknowledgements arrive in bursts, so a shorter sample would be mostly noise. */
  private static final int ROUND_TRIPS_PER_SAMPLE = 2;

  private final TimerClock clock;
  private final LinkRateEstimator rateEstimator = new LinkRateEstimator();
  private final List<Flow> busyFlows = new ArrayList<>();
  private boolean polling;
  private boolean sampling;
  private long sampleStartNs;

  /**
   * The fastest flow of the last sample. While it is idle, a lower total does not show that the
   * link has slowed.
   */
  private @Nullable Flow referenceFlow;

  public ConnectionPacer(TimerClock clock) {
    this.clock = clock;
  }

  /** Registers a socket to which nothing has been written yet. */
  public Flow newFlow(SocketControl socketControl) {
    return new Flow(socketControl);
  }

  /** Removes the limits until the link's rate has been measured again. */
  public void reset() {
    rateEstimator.reset();
    sampling = false;
    busyFlows.forEach(flow -> flow.setLimit(Double.POSITIVE_INFINITY));
  }

  private void poll() {
    long nowNs = clock.nowNs();
    sampling &= !busyFlows.removeIf(flow -> !flow.refresh());
    polling = !busyFlows.isEmpty();
    if (!polling) {
      return;
    }
    boolean saturated = true;
    long shortestNs = Long.MAX_VALUE;
    long longestNs = 0;
    for (Flow flow : busyFlows) {
      // Nothing is acknowledged in the first round trip of a burst, however fast the link is.
      saturated &= flow.hasUnsent && flow.delivered > flow.burstStart;
      shortestNs = Math.min(shortestNs, flow.roundTripNs);
      longestNs = Math.max(longestNs, flow.roundTripNs);
    }
    if (sampling && saturated && nowNs - sampleStartNs >= ROUND_TRIPS_PER_SAMPLE * longestNs) {
      endSample(nowNs);
    }
    if (!sampling) {
      sampleStartNs = nowNs;
      busyFlows.forEach(flow -> flow.sampleStart = flow.delivered);
    }
    sampling = saturated;
    double allowed = rateEstimator.allowedRate(nowNs);
    // A single busy flow competes with no other, so a limit could only slow it down.
    double share = busyFlows.size() == 1 ? Double.POSITIVE_INFINITY : allowed / busyFlows.size();
    busyFlows.forEach(flow -> flow.setLimit(share));
    clock.schedule(shortestNs / POLLS_PER_ROUND_TRIP, this::poll);
  }

  private void endSample(long nowNs) {
    double total = 0;
    boolean limited = false;
    boolean lagging = false;
    Flow fastest = busyFlows.get(0);
    for (Flow flow : busyFlows) {
      double rate = (double) flow.sampledBytes() / (nowNs - sampleStartNs);
      total += rate;
      fastest = flow.sampledBytes() > fastest.sampledBytes() ? flow : fastest;
      limited |= rate > 0.9 * flow.limit;
      lagging |= rate < 0.7 * flow.limit;
    }
    // One slow peer must not lower the estimate, and so the other flows, to its own rate.
    boolean referenceIdle =
        referenceFlow != null
            && !referenceFlow.tracked
            && !limited
            && Double.isFinite(fastest.limit);
    if (total > 0 && !referenceIdle) {
      rateEstimator.addSample(nowNs, total, limited && lagging);
      referenceFlow = fastest;
    }
    sampling = false;
  }

  /**
   * The pacing state of one socket. It is exempt for good once it is found to have a short round
   * trip or to be closed.
   */
  public final class Flow {
    private final SocketControl socketControl;
    private boolean exempt;
    private boolean tracked;
    private boolean hasUnsent;
    private long written;
    private long delivered;
    private long roundTripNs;
    private double limit = Double.POSITIVE_INFINITY;

    /**
     * The bytes delivered at the first poll of this burst. The next field is the same for the
     * current sample.
     */
    private long burstStart;

    private long sampleStart;

    private Flow(SocketControl socketControl) {
      this.socketControl = socketControl;
    }

    /** Counts bytes written to the socket. */
    public void onWrite(int bytes) {
      written += bytes;
      if (!tracked && isBusy()) {
        tracked = true;
        burstStart = Long.MAX_VALUE;
        busyFlows.add(this);
        sampling = false;
        if (!polling) {
          polling = true;
          // Poll later, so that the poll also sees the other pending writes.
          clock.schedule(0, ConnectionPacer.this::poll);
        }
      }
    }

    private long sampledBytes() {
      return delivered - sampleStart;
    }

    private boolean isBusy() {
      return !exempt && written - delivered > BUSY_BYTES;
    }

    /** Reads the socket's statistics, and returns whether it is still busy. */
    private boolean refresh() {
      SocketControl.Stats stats = socketControl.readStats();
      if (stats == null || stats.roundTripNs() < MIN_PACED_RTT_NS) {
        exempt = true;
      } else {
        delivered = Math.max(delivered, stats.delivered());
        burstStart = Math.min(burstStart, delivered);
        hasUnsent = stats.unsent() > 0;
        roundTripNs = stats.roundTripNs();
      }
      tracked = isBusy();
      if (!tracked) {
        setLimit(Double.POSITIVE_INFINITY);
      }
      return tracked;
    }

    private void setLimit(double rate) {
      if (rate != limit) {
        limit = rate;
        socketControl.limitRate(rate);
      }
    }
  }
}
