package io.gradwire.experiments.data;

import java.util.Arrays;
import java.util.Random;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * An ordered selection of labelled examples, each with the same number of features.
 *
 * @param ids the examples' indexes in the source, in order
 */
@SuppressWarnings("ArrayRecordComponent") // Never changed or compared.
public record ExampleSet(Source source, int[] ids) {
  /** Stores examples compactly, and converts one at a time to floats. */
  public interface Source {
    int features();

    int label(int id);

    /** Writes an example's {@link #features} values into {@code row}. */
    void readFeatures(int id, float[] row);
  }

  static ExampleSet all(Source source, int count) {
    return new ExampleSet(source, IntStream.range(0, count).toArray());
  }

  public int size() {
    return ids.length;
  }

  public ExampleSet slice(int from, int to) {
    return new ExampleSet(source, Arrays.copyOfRange(ids, from, to));
  }

  /** The examples at these positions. */
  public ExampleSet select(long[] positions) {
    return new ExampleSet(source, LongStream.of(positions).mapToInt(at -> ids[(int) at]).toArray());
  }

  public ExampleSet withLabels(IntPredicate wanted) {
    return new ExampleSet(
        source, IntStream.of(ids).filter(id -> wanted.test(source.label(id))).toArray());
  }

  /** The algorithm of {@link Random} is specified, so every JVM produces the same order. */
  public ExampleSet shuffled(Random random) {
    int[] order = ids.clone();
    for (int i = order.length - 1; i > 0; i--) {
      int other = random.nextInt(i + 1);
      int moved = order[other];
      order[other] = order[i];
      order[i] = moved;
    }
    return new ExampleSet(source, order);
  }
}
