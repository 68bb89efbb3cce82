package io.gradwire.training.adapter;

import io.gradwire.compress.internal.tensor.ElementRange;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Consecutive examples of a pipeline's batch, which pass through the stages together. Immutable.
 */
public final class MicroBatch {
  private final int index;
  private final ElementRange range;
  private final int batchSize;

  private MicroBatch(int index, ElementRange range, int batchSize) {
    this.index = index;
    this.range = range;
    this.batchSize = batchSize;
  }

  /**
   * Splits a batch as a pipeline does, into at most {@code maxParts} micro-batches. The first ones
   * may have one example more.
   */
  public static List<MicroBatch> split(int examples, int maxParts) {
    int parts = Math.min(examples, maxParts);
    return IntStream.range(0, parts)
        .mapToObj(i -> new MicroBatch(i, ElementRange.evenShare(examples, parts, i), examples))
        .toList();
  }

  /** The number of micro-batches before this one in the batch. */
  public int index() {
    return index;
  }

  /** The index of the first example in the batch. */
  public int from() {
    return (int) range.offset();
  }

  /** The index after the last example. */
  public int to() {
    return (int) range.end();
  }

  /** The number of examples. */
  public int count() {
    return (int) range.length();
  }

  /** The number of examples in the whole batch. */
  public int batchSize() {
    return batchSize;
  }

  /** This micro-batch's weight in the batch's mean. */
  public double share() {
    return (double) count() / batchSize;
  }
}
