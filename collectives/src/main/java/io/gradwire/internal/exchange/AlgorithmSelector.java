package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.ExchangePattern;

/**
 * Chooses between gather and owners for a reduction among N parties, which are members or sites. It
 * uses only numbers that all members know, and no measurement, so all choose alike in every run.
 *
 * <p>Gather takes half a round trip and sends N-1 contributions. Owners takes a whole round trip
 * and sends 2(N-1)/N contributions.
 */
public final class AlgorithmSelector {
  /** The bytes that take as long as half a round trip: 10 ms at 100 Mbit/s. */
  private static final long HALF_ROUND_TRIP_BYTES = 128 * 1024;

  /**
   * Owners encode the sum a second time. A lossy codec loses accuracy by that, so gather may cost
   * this many times more.
   */
  private static final int LOSSY_FACTOR = 3;

  private AlgorithmSelector() {}

  /** Resolves {@link ExchangePattern#AUTO} for contributions of this size. */
  public static ExchangePattern choose(
      ExchangePattern requested, long bytes, int parties, boolean lossless) {
    if (requested != ExchangePattern.AUTO) {
      return requested;
    }
    double extraGatherBytes =
        bytesSent(ExchangePattern.GATHER, bytes, parties)
            - bytesSent(ExchangePattern.OWNERS, bytes, parties);
    return extraGatherBytes <= HALF_ROUND_TRIP_BYTES * (lossless ? 1 : LOSSY_FACTOR)
        ? ExchangePattern.GATHER
        : ExchangePattern.OWNERS;
  }

  /** Returns roughly how many bytes each party sends. */
  public static double bytesSent(ExchangePattern routing, long bytes, int parties) {
    return (double) bytes * (parties - 1) * (routing == ExchangePattern.OWNERS ? 2.0 / parties : 1);
  }
}
