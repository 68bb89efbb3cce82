package io.gradwire.workloads.internal.data;

import java.util.Arrays;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * Examples with a fixed number of features each.
 *
 * @param ids which of the source's examples these are, in order
 */
@SuppressWarnings("ArrayRecordComponent") // Never changed or compared.
public record Examples(Source source, int[] ids) {
  /** Holds examples compactly, and expands one at a time. */
  public interface Source {
    int features();

    int label(int id);

    /** Overwrites a row of {@link #features} values. */
    void expand(int id, float[] row);
  }

  static Examples all(Source source, int count) {
    return new Examples(source, IntStream.range(0, count).toArray());
  }

  public int size() {
    return ids.length;
  }

  public Examples slice(int from, int to) {
    return new Examples(source, Arrays.copyOfRange(ids, from, to));
  }

  /** {@link Random} is specified exactly, so every JVM shuffles alike. */
  public Examples shuffled(Random random) {
    int[] order = ids.clone();
    for (int i = order.length - 1; i > 0; i--) {
      int other = random.nextInt(i + 1);
      int moved = order[other];
      order[other] = order[i];
      order[i] = moved;
    }
    return new Examples(source, order);
  }
}
