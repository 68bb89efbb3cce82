package io.gradwire.compress.internal.kernel;

/**
 * The SplitMix64 random generator (Steele, Lea and Flood, 2014), with random access to its stream.
 * It seeds stochastic rounding and PowerSGD.
 */
public final class SplitMixRandom {
  private SplitMixRandom() {}

  /** The number at an index of the stream with this seed. */
  public static long at(long seed, long index) {
    long z = seed + (index + 1) * 0x9e3779b97f4a7c15L;
    z = (z ^ (z >>> 30)) * 0xbf58476d1ce4e5b9L;
    z = (z ^ (z >>> 27)) * 0x94d049bb133111ebL;
    return z ^ (z >>> 31);
  }
}
