package io.gradwire.transport.internal.pacing;

import java.util.Arrays;
import java.util.concurrent.TimeUnit;

/**
 * Estimates the rate of a worker's link, in bytes per nanosecond, for the {@link ConnectionPacer}.
 *
 * <p>At first TCP is not limited, until its rate stops growing. From then on the estimate is the
 * upper quartile of the latest samples, which ignores both a stall and the burst that follows it.
 * The allowed rate is slightly higher, so that a faster link is detected.
 */
final class LinkRateEstimator {
  private static final double HEADROOM = 1.05;
  private static final double MIN_GROWTH_RATIO = 1.15;
  private static final int PLATEAU_SAMPLES = 5;
  private static final int KEPT_SAMPLES = 24;

  /** This many consecutive samples near the allowed rate show that the link is faster. */
  private static final int SAMPLES_AT_LIMIT = 3;

  private static final double AT_LIMIT_RATIO = 0.98;

  /**
   * Estimates expire because short bursts yield no samples, and would otherwise be limited by an
   * old estimate forever.
   */
  private static final long EXPIRY_NS = TimeUnit.SECONDS.toNanos(30);

  private final double[] samples = new double[KEPT_SAMPLES];
  private long count;
  private double plateau;
  private double estimate;
  private int atLimitStreak;
  private long lastSampleNs;

  void reset() {
    count = 0;
    plateau = 0;
  }

  /** Returns infinity until the link's rate is known. */
  double allowedRate(long nowNs) {
    if (nowNs - lastSampleNs > EXPIRY_NS) {
      reset();
    }
    return count < PLATEAU_SAMPLES ? Double.POSITIVE_INFINITY : HEADROOM * estimate;
  }

  /**
   * Records the rate over a period in which bytes were always waiting.
   *
   * @param throttled whether the rate limits left some of the link's capacity unused
   */
  void addSample(long nowNs, double rate, boolean throttled) {
    double allowed = allowedRate(nowNs);
    lastSampleNs = nowNs;
    if (count < PLATEAU_SAMPLES && rate > MIN_GROWTH_RATIO * plateau) {
      plateau = rate;
      count = 0;
    }
    atLimitStreak = rate >= AT_LIMIT_RATIO * allowed ? atLimitStreak + 1 : 0;
    if (atLimitStreak >= SAMPLES_AT_LIMIT) {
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
