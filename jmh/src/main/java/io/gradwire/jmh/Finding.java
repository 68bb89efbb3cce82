package io.gradwire.jmh;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** One measurement of {@link Targets}: its time, related figures, and whether they meet their limits. */
final class Finding {
  private final List<String> fields = new ArrayList<>();
  private final List<String> phrases = new ArrayList<>();
  private final String work;
  private boolean met = true;

  Finding(String work, double ms) {
    this.work = work;
    with("ms", ms);
  }

  Finding with(String key, double value) {
    return add(key, value, "");
  }

  Finding atMost(String key, double value, double limit) {
    return judge(key, value, value <= limit, "at most " + number(limit));
  }

  Finding atLeast(String key, double value, double limit) {
    return judge(key, value, value >= limit, "at least " + number(limit));
  }

  private Finding judge(String key, double value, boolean holds, String target) {
    met &= holds;
    return add(
        key, value, String.format(Locale.ROOT, " (%s: %s)", target, holds ? "met" : "MISSED"));
  }

  private Finding add(String key, double value, String verdict) {
    fields.add(String.format(Locale.ROOT, "\"%s\":%s", key, number(value)));
    phrases.add(key + " " + number(value) + verdict);
    return this;
  }

  private static String number(double value) {
    return String.format(Locale.ROOT, value % 1 == 0 ? "%.0f" : "%.2f", value);
  }

  boolean isMet() {
    return met;
  }

  String json() {
    return String.format(
        Locale.ROOT, "{\"work\":\"%s\",%s,\"met\":%b}", work, String.join(",", fields), met);
  }

  String text() {
    return String.format(Locale.ROOT, "%-23s %s", work, String.join(", ", phrases));
  }
}
