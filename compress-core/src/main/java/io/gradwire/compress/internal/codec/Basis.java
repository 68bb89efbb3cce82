package io.gradwire.compress.internal.codec;

import java.util.Arrays;
import java.util.Random;

/**
 * Gram-Schmidt on a few vectors that lie end to end. It works in doubles, in which no square of a
 * float overflows or vanishes, and in one order, so that every rank gets the same bits.
 */
final class Basis {
  /** A vector of which less than this is left lay in the span of those before it. */
  private static final double DEPENDENT = 1e-6;

  private Basis() {}

  /** Makes the vectors orthonormal, and zero where they add no direction. */
  static void orthonormalize(float[] vectors, int length) {
    for (int at = 0; at < vectors.length; at += length) {
      orthonormalize(vectors, at, length);
    }
  }

  /**
   * The same, with a Gaussian vector in the place of each zero, so that no direction stays lost.
   */
  static void complete(float[] vectors, int length, long seed) {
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

  /** Treats the vector at {@code at}, and says whether anything is left of it. */
  private static boolean orthonormalize(float[] vectors, int at, int length) {
    double left = normalize(vectors, at, length);
    // A second pass removes what rounding left of the first.
    for (int pass = 0; pass < 2 && at > 0 && left > 0; pass++) {
      for (int other = 0; other < at; other += length) {
        double along = dot(vectors, at, other, length);
        for (int i = 0; i < length; i++) {
          vectors[at + i] = (float) (vectors[at + i] - along * vectors[other + i]);
        }
      }
      left = normalize(vectors, at, length);
      if (left < DEPENDENT) {
        Arrays.fill(vectors, at, at + length, 0);
        return false;
      }
    }
    return left > 0;
  }

  /** Returns the norm that the vector had. */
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
