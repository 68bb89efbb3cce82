package io.gradwire.internal.watch;

import java.util.List;

/**
 * The sizes and timings of one call on this worker.
 * @param tensorBytes the size of its contribution before compression
 * @param frameBytes the size of its contribution after compression
 * @param stretches the intervals in which it encoded and decoded, in order. A long call lists only the first ones.
 */
public record Effort(
    long tensorBytes, long frameBytes, long encodeNs, long decodeNs, List<Stretch> stretches) {
  public static final Effort NONE = new Effort(0, 0, 0, 0, List.of());

  /** A period of encoding or decoding. Times are from {@link System#nanoTime}. */
  public record Stretch(boolean encodes, long startNs, long endNs) {}
}
