package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.kernel.SparseVector;

/**
 * Rice coding of ascending indexes, by the gaps between them. With parameter b, a gap is its
 * quotient by 2^b in unary and then its b low bits. Each block of gaps has its own b, because a
 * real gradient's large entries cluster in some layers and rows.
 */
final class RiceIndexCode {
  private static final int BLOCK = 64;
  private static final int PARAMETER_BITS = 6;

  private RiceIndexCode() {}

  /** The most bits that {@code count} or fewer indexes below {@code length} can take. */
  static long maxBits(long length, int count) {
    long best = Long.MAX_VALUE;
    // No block does worse than it would with a parameter shared by all, and the gaps sum to less
    // than the length.
    for (int b = 0; b < Long.SIZE - 1; b++) {
      best = Math.min(best, count * (b + 1L) + (length >>> b));
    }
    return best + (count + BLOCK - 1L) / BLOCK * PARAMETER_BITS;
  }

  static void write(SparseVector entries, BitWriter out) {
    for (int from = 0; from < entries.size(); from += BLOCK) {
      int to = Math.min(entries.size(), from + BLOCK);
      int b = bestParameter(entries, from, to);
      out.write(b, PARAMETER_BITS);
      for (int i = from; i < to; i++) {
        long gap = gap(entries, i);
        out.writeUnary(gap >>> b);
        out.write(gap, b);
      }
    }
  }

  /** Reads {@code count} indexes, and appends them as entries with the value zero. */
  static void read(BitReader in, long length, int count, SparseVector entries) {
    long next = 0;
    int b = 0;
    for (int i = 0; i < count; i++) {
      if (i % BLOCK == 0) {
        b = (int) in.read(PARAMETER_BITS);
      }
      long remaining = length - next;
      long quotient = in.readUnary();
      long gap = quotient > remaining >>> b ? remaining : (quotient << b) | in.read(b);
      if (gap >= remaining) {
        throw new CorruptFrameException(
            "the frame holds an index past the " + length + " elements of its part");
      }
      entries.add(next + gap, 0);
      next += gap + 1;
    }
  }

  private static long gap(SparseVector entries, int i) {
    return entries.index(i) - (i == 0 ? 0 : entries.index(i - 1) + 1);
  }

  /** The cost is convex in b, so the search walks down from a b that cannot be too small. */
  private static int bestParameter(SparseVector entries, int from, int to) {
    long span = entries.index(to - 1) - entries.index(from) + gap(entries, from);
    int b = Long.SIZE - Long.numberOfLeadingZeros(span / (to - from));
    long cost = cost(entries, from, to, b);
    while (b > 0) {
      long lower = cost(entries, from, to, b - 1);
      if (lower > cost) {
        break;
      }
      cost = lower;
      b--;
    }
    return b;
  }

  private static long cost(SparseVector entries, int from, int to, int b) {
    long bits = (long) (to - from) * b;
    for (int i = from; i < to; i++) {
      bits += gap(entries, i) >>> b;
    }
    return bits;
  }
}
