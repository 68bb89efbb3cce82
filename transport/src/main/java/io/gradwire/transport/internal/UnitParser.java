package io.gradwire.transport.internal;

import java.math.BigDecimal;
import java.time.Duration;
import java.time.format.DateTimeParseException;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Parses and formats durations, rates and sizes with units, for settings and flags. Each parser
 * takes the name of the setting, for use in its error messages.
 */
public final class UnitParser {
  private static final String NUMBER = "(\\d{1,15}(?:\\.\\d*)?|\\.\\d+)";
  private static final Pattern TIME_PART = Pattern.compile(NUMBER + " *([a-zµμ]+) *");
  private static final Pattern AMOUNT = Pattern.compile("(?i)" + NUMBER + " *([kmgt]?)(i?)(.*)");
  private static final String PREFIXES = "kmgt";
  private static final Map<String, Double> NANOS_PER_UNIT =
      Map.of(
          "(ns|nanosecond)s?", 1.0,
          "[uµμ]s|(usec|microsecond)s?", 1e3,
          "ms|(msec|milli|millisecond)s?", 1e6,
          "s|(sec|second)s?", 1e9,
          "m|(min|minute)s?", 60e9,
          "h|(hr|hour)s?", 3600e9,
          "d|days?", 86_400e9);

  /** A number, its metric or binary prefix, and the unit that follows. */
  private record Amount(double number, int power, boolean binary, String unit) {
    /** Malformed text yields the unit "?", which every parser rejects. */
    static Amount of(String text) {
      Matcher match = AMOUNT.matcher(text.strip());
      if (!match.matches() || (match.group(2).isEmpty() && !match.group(3).isEmpty())) {
        return new Amount(0, 0, false, "?");
      }
      String prefix = match.group(2).toLowerCase(Locale.ROOT);
      return new Amount(
          Double.parseDouble(match.group(1)),
          prefix.isEmpty() ? 0 : PREFIXES.indexOf(prefix) + 1,
          !match.group(3).isEmpty(),
          match.group(4).replace(" ", ""));
    }

    double scaled(boolean by1024) {
      return number * Math.pow(by1024 ? 1024 : 1000, power);
    }
  }

  private UnitParser() {}

  /** Parses a time such as {@code 10s}, {@code 2 minutes}, {@code 1h30m} or {@code PT10S}. */
  public static Duration parseDuration(String settingName, String text) {
    String remedy = "write a time with its unit (us, ms, s, m or h), such as 50ms or 10s";
    String normalized = text.strip().toLowerCase(Locale.ROOT);
    if (normalized.matches(NUMBER)) {
      if (Double.parseDouble(normalized) > 0) {
        throw ambiguous(settingName, text, "seconds or milliseconds", remedy);
      }
      return Duration.ZERO;
    }
    if (normalized.matches("p[\\dt][\\d.dthms]*")) {
      try {
        return Duration.ofNanos(Duration.parse(normalized).toNanos());
      } catch (DateTimeParseException | ArithmeticException e) {
        throw malformed(settingName, text, remedy);
      }
    }
    double nanos = 0;
    Matcher part = TIME_PART.matcher(normalized);
    do {
      if (!part.lookingAt()) {
        throw malformed(settingName, text, remedy);
      }
      nanos +=
          Double.parseDouble(part.group(1))
              * NANOS_PER_UNIT.entrySet().stream()
                  .filter(unit -> part.group(2).matches(unit.getKey()))
                  .findAny()
                  .orElseThrow(() -> malformed(settingName, text, remedy))
                  .getValue();
    } while (part.region(part.end(), normalized.length()).regionStart() < normalized.length());
    return Duration.ofNanos(Math.round(nanos));
  }

  /** Parses a rate such as {@code 100mbit} or {@code 12.5MB/s} into bits per second. */
  static double parseRate(String settingName, String text) {
    String remedy = "write a rate in bits a second, such as 100mbit, 100Mbps or 1Gbit/s";
    Amount amount = Amount.of(text);
    if (amount.unit.matches("(?i:bits?(/s|/sec|ps)?)|b(ps|/s|/sec)")) {
      return amount.scaled(amount.binary);
    }
    if (amount.unit.matches("(B|[bB]ytes?)/s(ec)?")) {
      return Byte.SIZE * amount.scaled(amount.binary);
    }
    // MBps is rejected because it is often a typo for Mbps.
    throw amount.unit.matches("(?i)(b|bps|b/s|/s)?")
        ? ambiguous(settingName, text, "bits or bytes", remedy)
        : malformed(settingName, text, remedy);
  }

  /** Parses a size. 4K is 4,096 bytes, as in nccl-tests and the JVM; so is 4KiB; 4KB is 4,000. */
  public static long parseBytes(String settingName, String text) {
    String remedy = "write bytes, such as 4000, 4KB for the same, or 4K or 4KiB for 4,096";
    Amount amount = Amount.of(text);
    if (amount.unit.equals("b") && text.matches("(?s).*[KMGT].*")) {
      throw ambiguous(settingName, text, "bits or bytes", remedy);
    }
    if (!amount.unit.matches("(?i)(b|bytes?)?")) {
      throw malformed(settingName, text, remedy);
    }
    return Math.round(amount.scaled(amount.binary || amount.unit.isEmpty()));
  }

  private static IllegalArgumentException malformed(
      String settingName, String text, String remedy) {
    return new IllegalArgumentException(
        String.format(Locale.ROOT, "%s is \"%s\"; %s", settingName, text, remedy));
  }

  private static IllegalArgumentException ambiguous(
      String settingName, String text, String interpretations, String remedy) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "%s is \"%s\", which is ambiguous: it could be %s; %s",
            settingName,
            text,
            interpretations,
            remedy));
  }

  /** Formats a duration in a form that {@link #parseDuration} accepts. */
  public static String format(Duration time) {
    long nanos = time.toNanos();
    boolean seconds = nanos >= 1_000_000_000;
    return toPlainString(BigDecimal.valueOf(nanos, seconds ? 9 : 6)) + (seconds ? "s" : "ms");
  }

  static String formatRate(double bitsPerSecond) {
    return toPlainString(BigDecimal.valueOf(Math.round(bitsPerSecond), 6)) + "mbit";
  }

  private static String toPlainString(BigDecimal number) {
    return number.stripTrailingZeros().toPlainString();
  }
}
