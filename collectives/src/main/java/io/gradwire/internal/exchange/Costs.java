package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.Routing;

/**
 * Chooses between the two ways to reduce among some parties, which are members or sites. It uses
 * only numbers that all members know, and no measurement, so that all choose alike in every run.
 *
 * <p>Gather takes half a round trip and sends N-1 contributions. Owners takes a whole one and sends
 * 2(N-1)/N of them.
 */
public final class Costs {
  /** What half a round trip is worth: 10 ms at 100 Mbit/s. */
  private static final long HALF_ROUND_TRIP_BYTES = 128 * 1024;

  /** Owners encode the sum again, which under a lossy codec is worth waiting longer to avoid. */
  private static final int LOSSY_FACTOR = 3;

  private Costs() {}

  /** Settles {@link Routing#AUTO} for contributions of this size. */
  public static Routing choose(Routing wish, long bytes, int parties, boolean lossless) {
    if (wish != Routing.AUTO) {
      return wish;
    }
    double more =
        bytesSent(Routing.GATHER, bytes, parties) - bytesSent(Routing.OWNERS, bytes, parties);
    return more <= HALF_ROUND_TRIP_BYTES * (lossless ? 1 : LOSSY_FACTOR)
        ? Routing.GATHER
        : Routing.OWNERS;
  }

  /** About how many bytes a party sends. */
  public static double bytesSent(Routing way, long bytes, int parties) {
    return (double) bytes * (parties - 1) * (way == Routing.OWNERS ? 2.0 / parties : 1);
  }
}
