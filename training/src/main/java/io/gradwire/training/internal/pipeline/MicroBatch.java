package io.gradwire.training.internal.pipeline;

import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** A micro-batch: {@code count} examples starting at {@code from}, in a batch of {@code total}. */
public record MicroBatch(int index, int from, int count, int total) {
  /**
   * Splits a batch into at most {@code maxParts} micro-batches. The first ones may have one example
   * more.
   */
  static List<MicroBatch> split(int examples, int maxParts) {
    int parts = Math.min(examples, maxParts);
    int baseCount = examples / parts;
    int remainder = examples % parts;
    return IntStream.range(0, parts)
        .mapToObj(
            i ->
                new MicroBatch(
                    i,
                    i * baseCount + Math.min(i, remainder),
                    baseCount + (i < remainder ? 1 : 0),
                    examples))
        .toList();
  }

  public int to() {
    return from + count;
  }

  /** This micro-batch's weight in the batch's mean. */
  public double share() {
    return (double) count / total;
  }

  long[] slice(long[] samples) {
    return Arrays.copyOfRange(samples, from, to());
  }
}
