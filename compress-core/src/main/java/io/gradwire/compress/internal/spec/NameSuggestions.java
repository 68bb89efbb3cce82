package io.gradwire.compress.internal.spec;

import java.util.Collection;
import java.util.Comparator;
import java.util.stream.IntStream;

/** Suggests the intended name for a misspelt codec, option or part, for error messages. */
public final class NameSuggestions {
  private static final int MAX_EDITS = 2;

  private NameSuggestions() {}

  /**
   * Returns {@code " (did you mean x?)"} if a known word is close, and otherwise an empty string.
   */
  public static String hint(String word, Collection<String> known) {
    return known.stream()
        .filter(candidate -> Math.abs(candidate.length() - word.length()) <= MAX_EDITS)
        .filter(candidate -> editDistance(word, candidate) <= MAX_EDITS)
        .min(Comparator.comparingInt(candidate -> editDistance(word, candidate)))
        .map(best -> " (did you mean " + best + "?)")
        .orElse("");
  }

  private static int editDistance(String a, String b) {
    int[] row = IntStream.rangeClosed(0, b.length()).toArray();
    for (int i = 1; i <= a.length(); i++) {
      int diagonal = row[0];
      row[0] = i;
      for (int j = 1; j <= b.length(); j++) {
        int replaced = diagonal + (a.charAt(i - 1) == b.charAt(j - 1) ? 0 : 1);
        diagonal = row[j];
        row[j] = Math.min(replaced, Math.min(row[j], row[j - 1]) + 1);
      }
    }
    return row[b.length()];
  }
}
