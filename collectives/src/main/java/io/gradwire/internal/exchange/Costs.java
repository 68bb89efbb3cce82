package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.Routing;

/**
 * Chooses between gather and owners for a reduction among N parties, which are members or sites. It uses only numbers that all members know, and no measurement, so all choose alike in every run.
 * <p>Gather takes half a round trip and sends N-1 contributions. Owners takes a whole round trip and sends 2(N-1)/N contributions.
 */
public final class Costs {
  /** The bytes that take as long as half a round trip: 10 ms at 100 Mbit/s. */
  private static final long HALF_ROUND_TRIP_BYTES = 128 * 1024;

  /** Owners encode the sum a second time. A lossy codec loses accuracy by that, so gather may cost this many times more. */
  private static final int LOSSY_FACTOR = 3;

  private Costs() {}

  /** Resolves {@link Routing#AUTO} for contributions of this size. */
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

  /** Returns roughly how many bytes each party sends. */
  public static double bytesSent(Routing way, long bytes, int parties) {
    return (double) bytes * (parties - 1) * (way == Routing.OWNERS ? 2.0 / parties : 1);
  }
}
