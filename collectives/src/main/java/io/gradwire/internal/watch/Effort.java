package io.gradwire.internal.watch;

import java.util.List;

/**
 * What this worker put into one call.
 *
 * @param tensorBytes its contribution before compression
 * @param frameBytes the same after
 * @param stretches when it encoded and decoded, in order; a long call lists only the first ones
 */
public record Effort(
    long tensorBytes, long frameBytes, long encodeNs, long decodeNs, List<Stretch> stretches) {
  public static final Effort NONE = new Effort(0, 0, 0, 0, List.of());

  /** The times are those of {@link System#nanoTime}. */
  public record Stretch(boolean encodes, long startNs, long endNs) {}
}
