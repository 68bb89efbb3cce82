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
public record KernelParityCheck(int kernels, Optional<String> fault) {
  /** The allowed error of a library's matrix product, as a fraction of the largest element. */
  private static final float TOLERANCE = 1e-4f;

  /**
   * Runs every kernel on edge-case data of this length, on the given backend and on the scalar one.
   */
  public static KernelParityCheck check(Kernels backend, int length) {
    try (Kernels scalar = new KernelChoice("scalar", 1).open()) {
      List<KernelTestCases.KernelCase> expected = new KernelTestCases(scalar, length, true).all();
      List<KernelTestCases.KernelCase> actual = new KernelTestCases(backend, length, true).all();
      for (int i = 0; i < expected.size(); i++) {
        KernelTestCases.KernelCase reference = expected.get(i);
        reference.pass().run();
        actual.get(i).pass().run();
        int[] expectedBits = reference.result().get();
        int[] actualBits = actual.get(i).result().get();
        int at =
            reference.exact()
                ? Arrays.mismatch(expectedBits, actualBits)
                : firstBeyondTolerance(expectedBits, actualBits);
        if (at >= 0) {
          return new KernelParityCheck(
              i + 1,
              Optional.of(
                  String.format(Locale.ROOT, "%s differs at word %d", reference.name(), at)));
        }
      }
      return new KernelParityCheck(expected.size(), Optional.empty());
    }
  }

  private static int firstBeyondTolerance(int[] expectedBits, int[] actualBits) {
    float largest =
        Float.intBitsToFloat(
            Arrays.stream(expectedBits).map(bits -> bits & Integer.MAX_VALUE).max().orElse(0));
    for (int i = 0; i < expectedBits.length; i++) {
      float gap =
          Math.abs(Float.intBitsToFloat(expectedBits[i]) - Float.intBitsToFloat(actualBits[i]));
      if (!(gap <= TOLERANCE * largest)) {
        return i;
      }
    }
    return -1;
  }
}
