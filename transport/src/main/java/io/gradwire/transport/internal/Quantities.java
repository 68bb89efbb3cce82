package io.gradwire.transport.internal;

import static java.util.Objects.requireNonNull;

import java.math.BigDecimal;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Times and rates as people write them. */
public final class Quantities {
  private static final Pattern QUANTITY =
      Pattern.compile("(\\d{1,12}(?:\\.\\d*)?|\\.\\d+) *([a-zA-Z/]*)");
  private static final Pattern RATE_UNIT =
      Pattern.compile("([kKmMgG]?)(?:[bB]its?(?:/s)?|bps|b/s)");
  private static final Map<String, Double> NANOS =
      Map.of("us", 1e3, "ms", 1e6, "s", 1e9, "m", 60e9, "min", 60e9, "h", 3600e9);
  private static final Map<String, Double> PREFIXES = Map.of("", 1.0, "k", 1e3, "m", 1e6, "g", 1e9);

  private Quantities() {}

  /** Parses a time such as {@code 10s}. {@code subject} names the setting in an error. */
  public static Duration duration(String subject, String text) {
    Matcher match = QUANTITY.matcher(text.strip().toLowerCase(Locale.ROOT));
    Double unit = match.matches() ? NANOS.get(match.group(2)) : null;
    if (unit == null) {
      throw new IllegalArgumentException(
          subject
              + " is \""
              + text
              + "\"; write a time with its unit (us, ms, s, m or h), such as 50ms or 10s");
    }
    return Duration.ofNanos(Math.round(Double.parseDouble(match.group(1)) * unit));
  }

  /** Parses a rate such as {@code 100mbit} into bits a second. */
  static double rate(String subject, String text) {
    Matcher match = QUANTITY.matcher(text.strip());
    Matcher unit = RATE_UNIT.matcher(match.matches() ? match.group(2) : "");
    if (!unit.matches()) {
      throw new IllegalArgumentException(
          subject
              + " is \""
              + text
              + "\"; write a rate in bits a second, such as 100mbit, 100Mbps or 1Gbit/s");
    }
    return Double.parseDouble(match.group(1))
        * requireNonNull(PREFIXES.get(unit.group(1).toLowerCase(Locale.ROOT)));
  }

  /** Writes a time so that {@link #duration} reads it. */
  public static String format(Duration time) {
    long nanos = time.toNanos();
    boolean seconds = nanos >= 1_000_000_000;
    return plain(BigDecimal.valueOf(nanos, seconds ? 9 : 6)) + (seconds ? "s" : "ms");
  }

  static String formatRate(double bitsPerSecond) {
    return plain(BigDecimal.valueOf(Math.round(bitsPerSecond), 6)) + "mbit";
  }

  private static String plain(BigDecimal number) {
    return number.stripTrailingZeros().toPlainString();
  }
}
