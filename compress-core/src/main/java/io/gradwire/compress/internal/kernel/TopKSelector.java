package io.gradwire.compress.internal.kernel;

import java.util.Arrays;

/**
 * Selects the k largest magnitudes from a stream of entries with ascending indexes, in O(k) memory.
 *
 * <p>Entries above a floor collect in a buffer of over 2k. When it is full, a radix selection keeps
 * the best k and raises the floor to the smallest of them. That costs O(k) and frees over k places,
 * so the time is linear on any input. An entry equal to the floor is dropped: it comes later than
 * the one that set the floor, and ties go to the lowest index.
 */
final class TopKSelector {
  private static final int DIGIT_BITS = 11;
  private static final int DIGITS = 1 << DIGIT_BITS;

  private final SparseVector candidates = new SparseVector();
  private final int[] histogram = new int[DIGITS];
  private int targetCount;
  private int limit;
  private float floor;

  /** Starts on a stream of at most {@code length} entries. */
  void reset(int k, float startFloor, long length) {
    targetCount = k;
    floor = startFloor;
    limit = (int) Math.min(2L * k + DIGITS, length);
    candidates.reset(limit);
  }

  /** Only magnitudes above this can still be among the largest. */
  float floor() {
    return floor;
  }

  void offer(long index, float value) {
    if (Math.abs(value) > floor) {
      candidates.add(index, value);
      if (candidates.size() == limit) {
        prune();
      }
    }
  }

  /** Ends the stream. The result is valid until the next reset. */
  SparseVector finish() {
    prune();
    return candidates;
  }

  private void prune() {
    if (candidates.size() <= targetCount) {
      return;
    }
    int prefix = 0;
    int rank = targetCount;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
      Arrays.fill(histogram, 0);
      for (int i = 0; i < candidates.size(); i++) {
        int upper = SparseVector.magnitudeKey(candidates.value(i)) >>> shift;
        if (upper >>> DIGIT_BITS == prefix) {
          histogram[upper & (DIGITS - 1)]++;
        }
      }
      int digit = DIGITS - 1;
      while (histogram[digit] < rank) {
        rank -= histogram[digit--];
      }
      prefix = (prefix << DIGIT_BITS) | digit;
    }
    candidates.retain(prefix, rank);
    floor = Float.intBitsToFloat(prefix);
  }
}
