package io.gradwire.compress.internal.spec;

import java.math.BigDecimal;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.DoublePredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Parses {@code name:key=value,...}. A spec reads each of its options through a typed getter, in
 * the order in which it prints them, and then takes their canonical spelling from {@link #options}.
 * Every error is an {@link IllegalArgumentException} that quotes the whole spec.
 */
public final class SpecParser {
  private static final Pattern NUMBER =
      Pattern.compile("([+-]?(?:\\d+\\.?\\d*|\\.\\d+)(?:e[+-]?\\d{1,3})?) ?(%?)");
  private static final int MAX_LENGTH = 1024;

  private final String subject;
  private final String text;
  private final String name;
  private final Map<String, String> given = new LinkedHashMap<>();
  private final Map<String, String> canonical = new LinkedHashMap<>();

  /** Parses a compression spec. */
  public SpecParser(String text) {
    this("compression", text);
  }

  /**
   * Parses a spec, ignoring case and spaces around the words. Each error message starts with the
   * subject.
   */
  public SpecParser(String subject, String text) {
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
        if (given.put(pair[0].strip(), pair[1].strip()) != null) {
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

  /** Takes the options that the spec leaves out from a preset, which is a spec too. */
  public void fillFrom(String preset) {
    new SpecParser(preset).given.forEach(given::putIfAbsent);
  }

  public void allowOnly(Collection<String> known) {
    for (String key : given.keySet()) {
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

  /** Rejects the options that no getter has read, and returns the others with their defaults. */
  public Map<String, String> options() {
    allowOnly(canonical.keySet());
    return Collections.unmodifiableMap(canonical);
  }

  /** Reads a number, which may be a percentage. {@code allowed} describes the valid values. */
  public double number(String key, double fallback, DoublePredicate valid, String allowed) {
    double number = given.containsKey(key) ? parseNumber(key, valid, allowed) : fallback;
    canonical.put(key, format(number));
    return number;
  }

  /** Reads a number whose default is written as a word, such as {@code off} for 0. */
  public double numberOrWord(
      String key, String word, double wordValue, DoublePredicate valid, String allowed) {
    boolean isWord = given.getOrDefault(key, word).equals(word);
    double number = isWord ? wordValue : parseNumber(key, valid, allowed + ", or " + word);
    canonical.put(key, isWord || number == wordValue ? word : format(number));
    return number;
  }

  public long wholeNumber(String key, long fallback, long min, long max) {
    String allowed = "a whole number from " + min + " to " + max;
    return (long)
        number(
            key, (double) fallback, n -> n % 1 == 0 && (long) n >= min && (long) n <= max, allowed);
  }

  private double parseNumber(String key, DoublePredicate valid, String allowed) {
    Matcher match = NUMBER.matcher(given.get(key));
    if (match.matches()) {
      int shift = match.group(2).isEmpty() ? 0 : 2;
      double number = new BigDecimal(match.group(1)).movePointLeft(shift).doubleValue();
      if (Double.isFinite(number) && valid.test(number)) {
        return number;
      }
    }
    throw error(key + " is " + given.get(key) + ", but must be " + allowed);
  }

  /** Reads an option as it was written, in lower case. */
  public String string(String key, String fallback) {
    String value = given.getOrDefault(key, fallback);
    canonical.put(key, value);
    return value;
  }

  public String choice(String key, String fallback, String... allowed) {
    String value = string(key, fallback);
    if (!List.of(allowed).contains(value)) {
      throw error(key + " is " + value + ", but must be one of " + String.join(", ", allowed));
    }
    return value;
  }

  public boolean flag(String key, boolean fallback) {
    return choice(key, Boolean.toString(fallback), "true", "false").equals("true");
  }

  public IllegalArgumentException error(String problem) {
    return new IllegalArgumentException(subject + " \"" + text + "\": " + problem);
  }
}
