package io.gradwire.internal.watch;

/**
 * A finished call, as reported to an {@link Observer}. Times are from {@link System#nanoTime}.
 * @param group the path of a sub-group, or empty for the world
 * @param round the round's number in the group, or {@link #BESIDE_ROUNDS}
 */
public record Activity(
    String group, String call, long round, long startNs, long endNs, Effort effort) {
  /** The round of a send, a receive or a push, which is not a round and may overlap other calls. */
  public static final long BESIDE_ROUNDS = -1;

  /** Returns the time spent sending, and waiting for the link and for peers. */
  public long wireNs() {
    return Math.max(0, endNs - startNs - effort.encodeNs() - effort.decodeNs());
  }
}
