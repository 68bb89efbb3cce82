package io.gradwire.compress.internal.kernel;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/**
 * The result of comparing one backend's kernels with the scalar ones.
 *
 * @param kernels how many kernels were run
 * @param fault the first kernel that differs; later ones read its output, and so are not run
 */
public record Parity(int kernels, Optional<String> fault) {
  /** The allowed error of a library's matrix product, as a fraction of the largest element. */
  private static final float TOLERANCE = 1e-4f;

  /** Runs every kernel on edge-case data of this length, on the given backend and on the scalar one. */
  public static Parity check(Kernels form, int length) {
    try (Kernels scalar = new KernelChoice("scalar", 1).open()) {
      List<Drills.Drill> expected = new Drills(scalar, length, true).all();
      List<Drills.Drill> actual = new Drills(form, length, true).all();
      for (int i = 0; i < expected.size(); i++) {
        Drills.Drill reference = expected.get(i);
        reference.pass().run();
        actual.get(i).pass().run();
        int[] right = reference.result().get();
        int[] got = actual.get(i).result().get();
        int at = reference.exact() ? Arrays.mismatch(right, got) : firstFarApart(right, got);
        if (at >= 0) {
          return new Parity(
              i + 1,
              Optional.of(
                  String.format(Locale.ROOT, "%s differs at word %d", reference.name(), at)));
        }
      }
      return new Parity(expected.size(), Optional.empty());
    }
  }

  private static int firstFarApart(int[] right, int[] got) {
    float largest =
        Float.intBitsToFloat(
            Arrays.stream(right).map(bits -> bits & Integer.MAX_VALUE).max().orElse(0));
    for (int i = 0; i < right.length; i++) {
      float gap = Math.abs(Float.intBitsToFloat(right[i]) - Float.intBitsToFloat(got[i]));
      if (!(gap <= TOLERANCE * largest)) {
        return i;
      }
    }
    return -1;
  }
}
