package io.gradwire.jmh;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/**
 * One measurement of {@link PerformanceTargetCheck}: its time, related figures, and whether they
 * meet their limits.
 */
final class PerformanceTargetResult {
  private final List<String> jsonFields = new ArrayList<>();
  private final List<String> textFields = new ArrayList<>();
  private final String name;
  private boolean met = true;

  PerformanceTargetResult(String name, double ms) {
    this.name = name;
    with("ms", ms);
  }

  PerformanceTargetResult with(String key, double value) {
    return add(key, value, "");
  }

  PerformanceTargetResult atMost(String key, double value, double limit) {
    return check(key, value, value <= limit, "at most " + formatNumber(limit));
  }

  PerformanceTargetResult atLeast(String key, double value, double limit) {
    return check(key, value, value >= limit, "at least " + formatNumber(limit));
  }

  private PerformanceTargetResult check(String key, double value, boolean passed, String target) {
    met &= passed;
    return add(
        key, value, String.format(Locale.ROOT, " (%s: %s)", target, passed ? "met" : "MISSED"));
  }

  private PerformanceTargetResult add(String key, double value, String suffix) {
    jsonFields.add(String.format(Locale.ROOT, "\"%s\":%s", key, formatNumber(value)));
    textFields.add(key + " " + formatNumber(value) + suffix);
    return this;
  }

  private static String formatNumber(double value) {
    return String.format(Locale.ROOT, value % 1 == 0 ? "%.0f" : "%.2f", value);
  }

  boolean isMet() {
    return met;
  }

  String toJson() {
    return String.format(
        Locale.ROOT, "{\"work\":\"%s\",%s,\"met\":%b}", name, String.join(",", jsonFields), met);
  }

  String toText() {
    return String.format(Locale.ROOT, "%-23s %s", name, String.join(", ", textFields));
  }
}
