package io.gradwire.transport.internal.pacing;

import java.util.Arrays;
import java.util.concurrent.TimeUnit;

/**
 * Learns the rate of a worker's link, in bytes a nanosecond.
 *
 * <p>At first TCP sends as it likes, until its rate has stopped growing. From then on the estimate
 * is the upper quartile of the latest samples, which neither a stall nor the catching up after one
 * moves. A little more than that is allowed, so that a faster link shows.
 */
final class Capacity {
  private static final double HEADROOM = 1.05;
  private static final double GROWTH = 1.15;
  private static final int PLATEAU_SAMPLES = 5;
  private static final int KEPT_SAMPLES = 24;

  /** So many samples in a row that come this near the limit show that the link has more. */
  private static final int FULL_SAMPLES = 3;

  private static final double FULL = 0.98;

  /** Brief bursts give no samples, and would be held to an old estimate for ever. */
  private static final long LIFE_NS = TimeUnit.SECONDS.toNanos(30);

  private final double[] samples = new double[KEPT_SAMPLES];
  private long count;
  private double plateau;
  private double estimate;
  private int fullStreak;
  private long sampledNs;

  void forget() {
    count = 0;
    plateau = 0;
  }

  /** Infinite until the link is known. */
  double allowedRate(long nowNs) {
    if (nowNs - sampledNs > LIFE_NS) {
      forget();
    }
    return count < PLATEAU_SAMPLES ? Double.POSITIVE_INFINITY : HEADROOM * estimate;
  }

  /**
   * Takes the rate of a time when bytes were always waiting.
   *
   * @param throttled whether the link had room that the limits kept from being used
   */
  void sample(long nowNs, double rate, boolean throttled) {
    double allowed = allowedRate(nowNs);
    sampledNs = nowNs;
    if (count < PLATEAU_SAMPLES && rate > GROWTH * plateau) {
      plateau = rate;
      count = 0;
    }
    fullStreak = rate >= FULL * allowed ? fullStreak + 1 : 0;
    if (fullStreak >= FULL_SAMPLES) {
      Arrays.fill(samples, Math.min(rate, allowed));
    }
    if (!throttled) {
      samples[(int) (count++ % KEPT_SAMPLES)] = Math.min(rate, allowed);
      double[] sorted = Arrays.copyOf(samples, (int) Math.min(count, KEPT_SAMPLES));
      Arrays.sort(sorted);
      estimate = sorted[3 * sorted.length / 4];
    }
  }
}
