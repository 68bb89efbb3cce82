package io.gradwire.server.internal.config;

import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A tensor's consistency mode: {@code sync}, {@code ssp:N} (stale synchronous parallel) or {@code
 * async}.
 *
 * @param maxLead how many pushes a worker may be ahead of the slowest; 0 for synchronous rounds
 */
public record ConsistencyMode(int maxLead) {
  public static final ConsistencyMode SYNC = new ConsistencyMode(0);
  public static final ConsistencyMode ASYNC = new ConsistencyMode(Integer.MAX_VALUE);
  private static final Pattern BOUNDED = Pattern.compile("ssp *: *(\\d{1,9})");

  public static ConsistencyMode parse(String text) {
    String normalized = text.strip().toLowerCase(Locale.ROOT);
    Matcher bounded = BOUNDED.matcher(normalized);
    if (bounded.matches() && Integer.parseInt(bounded.group(1)) > 0) {
      return new ConsistencyMode(Integer.parseInt(bounded.group(1)));
    }
    return switch (normalized) {
      case "sync" -> SYNC;
      case "async" -> ASYNC;
      default ->
          throw new IllegalArgumentException(
              String.format(
                  Locale.ROOT,
                  "the consistency is \"%.100s\"; write sync, async, or ssp:N with N from 1 for a"
                      + " worker to lead by at most N pushes",
                  text));
    };
  }

  public boolean isSync() {
    return maxLead == 0;
  }

  /** Whether the mode is {@code ssp}. */
  public boolean isBounded() {
    return !isSync() && !equals(ASYNC);
  }

  @Override
  public String toString() {
    return isSync() ? "sync" : equals(ASYNC) ? "async" : "ssp:" + maxLead;
  }
}
