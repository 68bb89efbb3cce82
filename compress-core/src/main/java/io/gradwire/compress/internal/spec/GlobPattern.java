package io.gradwire.compress.internal.spec;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Locale;

/**
 * A pattern for part names in a spec's rules: {@code *} matches any sequence of characters, and
 * {@code ?} any one.
 */
public record GlobPattern(String text) {
  private static final int MAX_LENGTH = 256;

  /** Rejects a pattern that could not be parsed back from a spec. */
  public GlobPattern {
    if (text.isEmpty()
        || text.length() > MAX_LENGTH
        || !text.equals(text.strip())
        || text.contains(";")
        || text.contains("=")
        || !UTF_8.newEncoder().canEncode(text)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "\"%.300s\" is not a valid pattern for part names; write 1 to %d characters, with ?"
                  + " in the place of a ; or =, or of a space at either end",
              text,
              MAX_LENGTH));
    }
  }

  public boolean matches(String name) {
    return matches(text, name);
  }

  /**
   * Whether the pattern matches a substring of the name, ignoring case. Used for hints in errors.
   */
  public boolean nearlyMatches(String name) {
    return matches("*" + text.toLowerCase(Locale.ROOT) + "*", name.toLowerCase(Locale.ROOT));
  }

  /** Backtracks only to the last star, so the time is at most the product of the two lengths. */
  private static boolean matches(String glob, String name) {
    int[] pattern = glob.codePoints().toArray();
    int[] chars = name.codePoints().toArray();
    int p = 0;
    int w = 0;
    int afterStar = -1;
    int starMatchEnd = 0;
    while (w < chars.length) {
      if (p < pattern.length && pattern[p] == '*') {
        afterStar = ++p;
        starMatchEnd = w;
      } else if (p < pattern.length && (pattern[p] == '?' || pattern[p] == chars[w])) {
        p++;
        w++;
      } else if (afterStar >= 0) {
        p = afterStar;
        w = ++starMatchEnd;
      } else {
        return false;
      }
    }
    return Arrays.stream(pattern, p, pattern.length).allMatch(rest -> rest == '*');
  }
}
