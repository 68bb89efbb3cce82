package io.gradwire.compress.internal.spec;

import java.math.BigDecimal;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.DoublePredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Parses {@code name:key=value,...} into a name and options. The typed getters throw an {@link
 * IllegalArgumentException} that quotes the whole spec.
 */
public final class SpecText {
  private static final Pattern NUMBER =
      Pattern.compile("([+-]?(?:\\d+\\.?\\d*|\\.\\d+)(?:e[+-]?\\d{1,3})?) ?(%?)");
  private static final int MAX_LENGTH = 1024;

  private final String subject;
  private final String text;
  private final String name;
  private final Map<String, String> options = new LinkedHashMap<>();

  /** Parses a compression spec. */
  public SpecText(String text) {
    this("compression", text);
  }

  /**
   * Parses a spec, ignoring case and spaces around the words. Each error message starts with the
   * subject.
   */
  public SpecText(String subject, String text) {
    this.subject = subject;
    requireShort(text);
    this.text = text;
    String[] halves = text.toLowerCase(Locale.ROOT).split(":", 2);
    name = halves[0].strip();
    if (halves.length == 2) {
      for (String option : halves[1].split(",", -1)) {
        String[] pair = option.split("=", -1);
        if (pair.length != 2 || pair[0].isBlank() || pair[1].isBlank()) {
          throw error("\"" + option + "\" is not key=value; write name:key=value,key=value");
        }
        if (options.put(pair[0].strip(), pair[1].strip()) != null) {
          throw error(pair[0].strip() + " is given twice; keep one");
        }
      }
    }
  }

  /** Throws if one codec's spec is too long to parse. */
  public static void requireShort(String text) {
    if (text.length() > MAX_LENGTH) {
      throw new IllegalArgumentException(
          "a compression spec has at most " + MAX_LENGTH + " characters for each codec");
    }
  }

  public static String format(String name, Map<String, String> options) {
    StringJoiner joined = new StringJoiner(",", name + ":", "").setEmptyValue(name);
    options.forEach((key, value) -> joined.add(key + "=" + value));
    return joined.toString();
  }

  /** The shortest decimal that parses back to the number. */
  public static String format(double number) {
    return BigDecimal.valueOf(number).stripTrailingZeros().toPlainString();
  }

  public String name() {
    return name;
  }

  public void allowOnly(Collection<String> known) {
    for (String key : options.keySet()) {
      if (!known.contains(key)) {
        throw error(
            String.format(
                Locale.ROOT,
                "%s has no option \"%s\"%s; it takes %s",
                name,
                key,
                NameSuggestions.hint(key, known),
                known.isEmpty() ? "none" : String.join(", ", known)));
      }
    }
  }

  /** Whether the option is absent, or has the given value. */
  public boolean isAbsentOr(String key, String expected) {
    return options.getOrDefault(key, expected).equals(expected);
  }

  /**
   * Reads a number, which may be a percentage. {@code allowed} describes the valid values in an
   * error.
   */
  public double number(String key, double fallback, DoublePredicate valid, String allowed) {
    String value = options.get(key);
    if (value == null) {
      return fallback;
    }
    Matcher match = NUMBER.matcher(value);
    if (match.matches()) {
      int shift = match.group(2).isEmpty() ? 0 : 2;
      double number = new BigDecimal(match.group(1)).movePointLeft(shift).doubleValue();
      if (Double.isFinite(number) && valid.test(number)) {
        return number;
      }
    }
    throw error(key + " is " + value + ", but must be " + allowed);
  }

  /** Reads an option as it was written, in lower case. */
  public String string(String key, String fallback) {
    return options.getOrDefault(key, fallback);
  }

  public String choice(String key, String fallback, String... allowed) {
    String value = options.getOrDefault(key, fallback);
    if (!List.of(allowed).contains(value)) {
      throw error(key + " is " + value + ", but must be one of " + String.join(", ", allowed));
    }
    return value;
  }

  public IllegalArgumentException error(String problem) {
    return new IllegalArgumentException(subject + " \"" + text + "\": " + problem);
  }
}
