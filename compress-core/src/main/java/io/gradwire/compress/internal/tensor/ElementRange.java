package io.gradwire.compress.internal.tensor;

import io.gradwire.compress.Tensor;

/** Consecutive elements of a tensor, or consecutive examples of a batch. */
public record ElementRange(long offset, long length) {
  /**
   * One of {@code count} ranges of nearly equal length that cover {@code length} elements. The
   * first ranges may be one element longer. Sharded checkpoints depend on this rule.
   */
  public static ElementRange evenShare(long length, int count, int index) {
    long baseLength = length / count;
    long remainder = length % count;
    return new ElementRange(
        index * baseLength + Math.min(index, remainder), baseLength + (index < remainder ? 1 : 0));
  }

  public long end() {
    return offset + length;
  }

  /** Views this range of a tensor. */
  public Tensor in(Tensor tensor) {
    return tensor.slice(offset, length);
  }
}
