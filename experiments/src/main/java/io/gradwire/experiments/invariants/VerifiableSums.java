package io.gradwire.experiments.invariants;

import java.util.List;

/**
 * Generates all-reduce inputs whose sum any worker can compute locally. They are small integers, so
 * fp32 adds them exactly, and positive, so a missing or duplicated addend changes every element.
 */
public final class VerifiableSums {
  private VerifiableSums() {}

  /** A pseudo-random integer from 1 to 64. */
  private static int addend(int rank, long round, int element) {
    int mixed = (element + 7919 * rank + 104_729 * (int) round) * 0x9E37_79B9;
    return 1 + (((mixed ^ (mixed >>> 15)) * 0x85EB_CA6B) >>> 26);
  }

  public static void fill(float[] input, int rank, long round) {
    for (int element = 0; element < input.length; element++) {
      input[element] = addend(rank, round, element);
    }
  }

  /** Counts the elements that are not the sum over the contributors. */
  public static int countWrong(float[] result, long round, List<Integer> contributors) {
    int[] expected = new int[result.length];
    for (int rank : contributors) {
      for (int element = 0; element < result.length; element++) {
        expected[element] += addend(rank, round, element);
      }
    }
    int wrong = 0;
    for (int element = 0; element < result.length; element++) {
      wrong += result[element] == (float) expected[element] ? 0 : 1;
    }
    return wrong;
  }
}
