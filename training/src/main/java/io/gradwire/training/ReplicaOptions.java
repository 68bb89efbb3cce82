package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** How a replica trains. Immutable. */
public final class ReplicaOptions {
  private final Compression compression;
  private final int batchesPerRound;

  private final @Nullable Compression shardedWeights;

  private ReplicaOptions(
      Compression compression, int batchesPerRound, @Nullable Compression shardedWeights) {
    this.shardedWeights = shardedWeights;
    this.compression = requireNonNull(compression, "compression");
    this.batchesPerRound = batchesPerRound;
  }

  /** Options with the full weights on every worker, and one round for each batch. */
  public static ReplicaOptions of(Compression compression) {
    return new ReplicaOptions(compression, 1, null);
  }

  /** Like {@link #of(Compression)}, with a spec for {@link Compression#parse}. */
  public static ReplicaOptions of(String spec) {
    return of(Compression.parse(spec));
  }

  /**
   * Gives each of N workers 1/N of the master weights and of the optimizer's state, with the
   * compressions of {@link ShardingOptions#defaults}. Losing a worker is then always an error.
   */
  public static ReplicaOptions ofSharded() {
    ShardingOptions defaults = ShardingOptions.defaults();
    return ofSharded(defaults.weights(), defaults.gradients());
  }

  /** Like {@link #ofSharded()}, with the given compressions; see {@link ShardingOptions}. */
  public static ReplicaOptions ofSharded(Compression weights, Compression gradients) {
    return new ReplicaOptions(
        ShardingOptions.asApplied(requireNonNull(gradients, "gradients")),
        1,
        requireNonNull(weights, "weights"));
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
    return new ReplicaOptions(compression, batches, shardedWeights);
  }

  /** The compression for gathering the weights, or empty if they are not sharded. */
  public Optional<Compression> shardedWeights() {
    return Optional.ofNullable(shardedWeights);
  }

  public Compression compression() {
    return compression;
  }

  public int batchesPerRound() {
    return batchesPerRound;
  }
}
