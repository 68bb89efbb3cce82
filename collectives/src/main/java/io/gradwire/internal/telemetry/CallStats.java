package io.gradwire.internal.telemetry;

import java.util.List;

/**
 * The sizes and timings of one call on this worker.
 *
 * @param tensorBytes the size of its contribution before compression
 * @param frameBytes the size of its contribution after compression
 * @param intervals the intervals in which it encoded and decoded, in order. A long call lists only
 *     the first ones.
 */
public record CallStats(
    long tensorBytes, long frameBytes, long encodeNs, long decodeNs, List<Interval> intervals) {
  public static final CallStats NONE = new CallStats(0, 0, 0, 0, List.of());

  /** A period of encoding or decoding. Times are from {@link System#nanoTime}. */
  public record Interval(boolean isEncode, long startNs, long endNs) {}
}
