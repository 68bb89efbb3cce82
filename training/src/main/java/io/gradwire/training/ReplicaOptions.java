package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;

/** How a replica trains. Immutable. */
public final class ReplicaOptions {
  private final Compression compression;
  private final int batchesPerRound;

  private ReplicaOptions(Compression compression, int batchesPerRound) {
    this.compression = requireNonNull(compression, "compression");
    this.batchesPerRound = batchesPerRound;
  }

  public static ReplicaOptions of(Compression compression) {
    return new ReplicaOptions(compression, 1);
  }

  public static ReplicaOptions of(String spec) {
    return of(Compression.parse(spec));
  }

  /**
   * Accumulates this many batches for each round and update, as if they were one large batch. That
   * takes one more array of the model's size.
   */
  public ReplicaOptions batchesPerRound(int batches) {
    if (batches < 1) {
      throw new IllegalArgumentException(
          "batchesPerRound is " + batches + "; it must be 1 or more");
    }
    return new ReplicaOptions(compression, batches);
  }

  public Compression compression() {
    return compression;
  }

  public int batchesPerRound() {
    return batchesPerRound;
  }
}
