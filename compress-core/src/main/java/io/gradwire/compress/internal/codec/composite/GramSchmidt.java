package io.gradwire.compress.internal.codec.composite;

import java.util.Arrays;
import java.util.Random;

/**
 * Gram-Schmidt orthonormalization for PowerSGD, on a few vectors stored end to end. It computes in
 * doubles, so that no square of a float overflows or underflows, and in a fixed order, so that
 * every rank gets the same bits.
 */
final class GramSchmidt {
  /**
   * A unit vector whose norm falls below this after projection is linearly dependent on the earlier
   * ones.
   */
  private static final double DEPENDENCE_TOLERANCE = 1e-6;

  private GramSchmidt() {}

  /** Makes the vectors orthonormal. A linearly dependent vector becomes zero. */
  static void orthonormalize(float[] vectors, int length) {
    for (int at = 0; at < vectors.length; at += length) {
      orthonormalize(vectors, at, length);
    }
  }

  /**
   * Makes the vectors orthonormal, and replaces a dependent vector by a Gaussian one, so that a
   * lost direction can be recovered.
   */
  static void orthonormalizeWithRandomFill(float[] vectors, int length, long seed) {
    Random random = new Random(seed);
    for (int at = 0; at < vectors.length; at += length) {
      if (!orthonormalize(vectors, at, length)) {
        for (int i = at; i < at + length; i++) {
          vectors[i] = (float) random.nextGaussian();
        }
        orthonormalize(vectors, at, length);
      }
    }
  }

  /**
   * Orthonormalizes the vector at {@code at} against the earlier ones. Returns false if it becomes
   * zero.
   */
  private static boolean orthonormalize(float[] vectors, int at, int length) {
    double norm = normalize(vectors, at, length);
    // The second pass removes the rounding error of the first.
    for (int pass = 0; pass < 2 && at > 0 && norm > 0; pass++) {
      for (int other = 0; other < at; other += length) {
        double projection = dot(vectors, at, other, length);
        for (int i = 0; i < length; i++) {
          vectors[at + i] = (float) (vectors[at + i] - projection * vectors[other + i]);
        }
      }
      norm = normalize(vectors, at, length);
      if (norm < DEPENDENCE_TOLERANCE) {
        Arrays.fill(vectors, at, at + length, 0);
        return false;
      }
    }
    return norm > 0;
  }

  /** Scales a vector to unit length, and returns its previous norm. */
  private static double normalize(float[] vectors, int at, int length) {
    double norm = Math.sqrt(dot(vectors, at, at, length));
    double factor = norm > 0 ? 1 / norm : 0;
    for (int i = at; i < at + length; i++) {
      vectors[i] = (float) (vectors[i] * factor);
    }
    return norm;
  }

  private static double dot(float[] vectors, int a, int b, int length) {
    double sum = 0;
    for (int i = 0; i < length; i++) {
      sum += (double) vectors[a + i] * vectors[b + i];
    }
    return sum;
  }
}
