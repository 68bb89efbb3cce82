package io.gradwire.transport.internal.pacing;

import io.gradwire.transport.internal.wan.Clock;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Limits the busy sockets of one worker to equal rates, which together just fill its link.
 * <p>Without limits, TCP connections that share a link settle at unequal rates. A collective ends with the slowest one, which takes seconds to claim the bandwidth that the others have freed. The pacer buffers nothing: it only sets limits, and the kernel enforces them even while this thread waits for a CPU.
 */
public final class Pacer {
  /** Below this round-trip time, TCP adapts quickly enough by itself. */
  private static final long FAR_NS = 10_000_000;

  /** A socket with at most this many bytes in flight is neither limited nor polled. */
  private static final int BUSY_BYTES = 32 * 1024;

  private static final int LOOKS_PER_ROUND_TRIP = 4;

  /** Acknowledgements arrive in bursts, so a shorter sample would be mostly noise. */
  private static final int ROUND_TRIPS_PER_SAMPLE = 2;

  private final Clock clock;
  private final Capacity capacity = new Capacity();
  private final List<Flow> busy = new ArrayList<>();
  private boolean looking;
  private boolean sampling;
  private long sampleStartNs;

  /** The fastest flow of the last sample. While it is idle, a lower total does not show that the link has slowed. */
  private @Nullable Flow witness;

  public Pacer(Clock clock) {
    this.clock = clock;
  }

  /** Registers a socket to which nothing has been written yet. */
  public Flow flow(Valve valve) {
    return new Flow(valve);
  }

  /** Removes the limits until the link's rate has been measured again. */
  public void forget() {
    capacity.forget();
    sampling = false;
    busy.forEach(flow -> flow.limit(Double.POSITIVE_INFINITY));
  }

  private void look() {
    long nowNs = clock.nowNs();
    sampling &= !busy.removeIf(flow -> !flow.refresh());
    looking = !busy.isEmpty();
    if (!looking) {
      return;
    }
    boolean saturated = true;
    long shortestNs = Long.MAX_VALUE;
    long longestNs = 0;
    for (Flow flow : busy) {
      // Nothing is acknowledged in the first round trip of a burst, however fast the link is.
      saturated &= flow.waiting && flow.delivered > flow.burstStart;
      shortestNs = Math.min(shortestNs, flow.roundTripNs);
      longestNs = Math.max(longestNs, flow.roundTripNs);
    }
    if (sampling && saturated && nowNs - sampleStartNs >= ROUND_TRIPS_PER_SAMPLE * longestNs) {
      endSample(nowNs);
    }
    if (!sampling) {
      sampleStartNs = nowNs;
      busy.forEach(flow -> flow.sampleStart = flow.delivered);
    }
    sampling = saturated;
    double allowed = capacity.allowedRate(nowNs);
    // A single busy flow competes with no other, so a limit could only slow it down.
    double share = busy.size() == 1 ? Double.POSITIVE_INFINITY : allowed / busy.size();
    busy.forEach(flow -> flow.limit(share));
    clock.schedule(shortestNs / LOOKS_PER_ROUND_TRIP, this::look);
  }

  private void endSample(long nowNs) {
    double total = 0;
    boolean limited = false;
    boolean lagging = false;
    Flow fastest = busy.get(0);
    for (Flow flow : busy) {
      double rate = (double) flow.sampled() / (nowNs - sampleStartNs);
      total += rate;
      fastest = flow.sampled() > fastest.sampled() ? flow : fastest;
      limited |= rate > 0.9 * flow.limit;
      lagging |= rate < 0.7 * flow.limit;
    }
    // One slow peer must not lower the estimate, and so the other flows, to its own rate.
    boolean unwitnessed =
        witness != null && !witness.listed && !limited && Double.isFinite(fastest.limit);
    if (total > 0 && !unwitnessed) {
      capacity.sample(nowNs, total, limited && lagging);
      witness = fastest;
    }
    sampling = false;
  }

  /** The pacing state of one socket. It is exempt for good once it is found to have a short round trip or to be closed. */
  public final class Flow {
    private final Valve valve;
    private boolean exempt;
    private boolean listed;
    private boolean waiting;
    private long written;
    private long delivered;
    private long roundTripNs;
    private double limit = Double.POSITIVE_INFINITY;

    /** The bytes delivered at the first poll of this burst. The next field is the same for the current sample. */
    private long burstStart;

    private long sampleStart;

    private Flow(Valve valve) {
      this.valve = valve;
    }

    /** Counts bytes written to the socket. */
    public void wrote(int bytes) {
      written += bytes;
      if (!listed && isBusy()) {
        listed = true;
        burstStart = Long.MAX_VALUE;
        busy.add(this);
        sampling = false;
        if (!looking) {
          looking = true;
          // Poll later, so that the poll also sees the other pending writes.
          clock.schedule(0, Pacer.this::look);
        }
      }
    }

    private long sampled() {
      return delivered - sampleStart;
    }

    private boolean isBusy() {
      return !exempt && written - delivered > BUSY_BYTES;
    }

    /** Reads the socket's statistics, and returns whether it is still busy. */
    private boolean refresh() {
      Valve.Reading reading = valve.read();
      if (reading == null || reading.roundTripNs() < FAR_NS) {
        exempt = true;
      } else {
        delivered = Math.max(delivered, reading.delivered());
        burstStart = Math.min(burstStart, delivered);
        waiting = reading.unsent() > 0;
        roundTripNs = reading.roundTripNs();
      }
      listed = isBusy();
      if (!listed) {
        limit(Double.POSITIVE_INFINITY);
      }
      return listed;
    }

    private void limit(double rate) {
      if (rate != limit) {
        limit = rate;
        valve.limit(rate);
      }
    }
  }
}
