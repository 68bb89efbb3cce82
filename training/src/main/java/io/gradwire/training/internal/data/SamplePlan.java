package io.gradwire.training.internal.data;

import java.util.Locale;

/**
 * What all members must agree on in order to share a data set.
 *
 * @param batchSize the samples in a batch of a member whose share is 1
 * @param batchesPerRound the batches that a member trains on between two rounds
 * @param roundsAhead 2 if a member trains while its last round still runs, and otherwise 1
 */
public record SamplePlan(
    long size, int batchSize, long seed, int batchesPerRound, int roundsAhead) {
  static final long MAX_SIZE = 1L << 60;

  /** Keeps a round's count within an int. A member with more batches exchanges early. */
  private static final long MAX_SAMPLES_PER_ROUND = 1 << 29;

  /** Throws an {@link IllegalArgumentException} unless the sizes are possible. */
  public SamplePlan {
    if (size < 1 || size > MAX_SIZE) {
      throw new IllegalArgumentException(
          "the data set has " + size + " samples; give the number that all workers train on");
    }
    if (batchSize < 1 || batchesPerRound < 1 || roundsAhead < 1 || roundsAhead > 2) {
      throw new IllegalArgumentException(
          "the batch size is " + batchSize + "; it must be 1 or more");
    }
  }

  int batchSize(double share) {
    return (int) Math.max(1, Math.min(MAX_SAMPLES_PER_ROUND, Math.round(share * batchSize)));
  }

  long samplesPerRound(double share) {
    return Math.min(MAX_SAMPLES_PER_ROUND, (long) batchSize(share) * batchesPerRound);
  }

  boolean hasSameOrderAs(SamplePlan other) {
    return size == other.size && seed == other.seed;
  }

  @Override
  public String toString() {
    return String.format(
        Locale.ROOT, "%d samples in batches of %d with the seed %d", size, batchSize, seed);
  }
}
