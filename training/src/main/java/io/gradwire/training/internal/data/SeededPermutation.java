package io.gradwire.training.internal.data;

/**
 * A pseudo-random order of the numbers below {@code size}, which takes no memory. It is a Feistel
 * network over the next even number of bits, repeated until the result is in range. Checkpoints
 * store positions in this order, so it must never change.
 */
public record SeededPermutation(long size, long seed, long stream) {
  private static final int ROUNDS = 8;
  private static final int MIN_HALF_BITS = 3;
  private static final long GOLDEN_GAMMA = 0x9e3779b97f4a7c15L;

  /** The number at a position, which must be below the size. */
  public long at(long position) {
    int halfBits =
        Math.max(MIN_HALF_BITS, (Long.SIZE + 1 - Long.numberOfLeadingZeros(size - 1)) / 2);
    long mask = (1L << halfBits) - 1;
    long key = mix(mix(seed) + GOLDEN_GAMMA * stream);
    long value = position;
    do {
      long left = value >>> halfBits;
      long right = value & mask;
      for (int round = 1; round <= ROUNDS; round++) {
        long next = left ^ (mix(mix(key + GOLDEN_GAMMA * round) + right) & mask);
        left = right;
        right = next;
      }
      value = (left << halfBits) | right;
    } while (value >= size);
    return value;
  }

  /** SplitMix64's finalizer. */
  private static long mix(long value) {
    long z = (value ^ (value >>> 30)) * 0xbf58476d1ce4e5b9L;
    z = (z ^ (z >>> 27)) * 0x94d049bb133111ebL;
    return z ^ (z >>> 31);
  }
}
