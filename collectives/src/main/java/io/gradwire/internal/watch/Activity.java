package io.gradwire.internal.watch;

/**
 * A finished call. The times are those of {@link System#nanoTime}.
 *
 * @param group the path of a sub-group, or empty for the world
 * @param round its number in the group, or {@link #BESIDE_ROUNDS}
 */
public record Activity(
    String group, String call, long round, long startNs, long endNs, Effort effort) {
  /** Marks a send, a receive or a push, which may overlap other calls. */
  public static final long BESIDE_ROUNDS = -1;

  /** The time spent sending, and waiting for the link and for peers. */
  public long wireNs() {
    return Math.max(0, endNs - startNs - effort.encodeNs() - effort.decodeNs());
  }
}
