package io.gradwire.internal.telemetry;

/**
 * A finished call, as reported to an {@link TelemetryObserver}. Times are from {@link
 * System#nanoTime}.
 *
 * @param group the path of a sub-group, or empty for the world
 * @param round the round's number in the group, or {@link #NO_ROUND}
 */
public record CallEvent(
    String group, String call, long round, long startNs, long endNs, CallStats stats) {
  /** The round of a send, a receive or a push, which is not a round and may overlap other calls. */
  public static final long NO_ROUND = -1;

  /** Returns the time spent sending, and waiting for the link and for peers. */
  public long wireNs() {
    return Math.max(0, endNs - startNs - stats.encodeNs() - stats.decodeNs());
  }
}
