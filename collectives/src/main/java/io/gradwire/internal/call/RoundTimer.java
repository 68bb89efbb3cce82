package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.telemetry.CallStats;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * Measures one call's bytes and its encode and decode times, and builds the {@link Round} that the
 * caller gets. The remaining time counts as wire time.
 */
final class RoundTimer {
  /** Work of the same kind with a shorter pause in between is recorded as one interval. */
  private static final long MERGE_GAP_NS = 100_000;

  private static final int MAX_INTERVALS = 64;

  private final List<CallStats.Interval> intervals = new ArrayList<>();
  private long tensorBytes;
  private final long startNs = System.nanoTime();
  private long encodeNs;
  private long decodeNs;
  private long encodedBytes;

  void timeEncode(Runnable work) {
    encodeNs += time(true, work);
  }

  /** Counts one encoded chunk of this worker's contribution. */
  void addEncoded(long bytes) {
    encodedBytes += bytes;
  }

  long encodedBytes() {
    return encodedBytes;
  }

  void timeDecode(Runnable work) {
    decodeNs += time(false, work);
  }

  private long time(boolean encodes, Runnable work) {
    long beforeNs = System.nanoTime();
    work.run();
    long afterNs = System.nanoTime();
    int count = intervals.size();
    CallStats.Interval last = count == 0 ? null : intervals.get(count - 1);
    if (last != null && last.isEncode() == encodes && beforeNs - last.endNs() < MERGE_GAP_NS) {
      intervals.set(count - 1, new CallStats.Interval(encodes, last.startNs(), afterNs));
    } else if (count < MAX_INTERVALS) {
      intervals.add(new CallStats.Interval(encodes, beforeNs, afterNs));
    }
    return afterNs - beforeNs;
  }

  static long bytesOf(Tensor tensor) {
    return tensor.length() * tensor.dataType().bytes();
  }

  /** Counts one encoded chunk and the input that it was made from. */
  void addEncoded(Tensor input, long bytes) {
    tensorBytes += bytesOf(input);
    addEncoded(bytes);
  }

  /** Sets the sizes of the whole contribution, replacing the counts so far. */
  void setContribution(Tensor whole, long bytes) {
    tensorBytes = bytesOf(whole);
    encodedBytes = bytes;
  }

  CallStats stats() {
    return new CallStats(tensorBytes, encodedBytes, encodeNs, decodeNs, List.copyOf(intervals));
  }

  Round finish(RoundResult result, List<Integer> joined, long bytesSent) {
    List<Integer> contributors = new ArrayList<>();
    SortedMap<Integer, Round.Reason> leftOut = new TreeMap<>();
    double totalWeight = 0;
    for (int member = 0; member < result.contributions().size(); member++) {
      RoundContributionMetadata contribution = result.contributions().get(member);
      int rank = result.ranks().get(member);

      totalWeight += contribution.weight();
      switch (contribution.status()) {
        case CONTRIBUTES -> contributors.add(rank);
        case NO_WEIGHT -> leftOut.put(rank, Round.Reason.NO_WEIGHT);
        case NOT_FINITE -> leftOut.put(rank, Round.Reason.NOT_FINITE);
        case STALE -> leftOut.put(rank, Round.Reason.STALE);
      }
    }
    return new FinishedRound(
        result.number(),
        List.copyOf(contributors),
        List.copyOf(joined),
        Collections.unmodifiableMap(leftOut),
        totalWeight,
        bytesSent,
        encodedBytes,
        Duration.ofNanos(encodeNs),
        Duration.ofNanos(System.nanoTime() - startNs - encodeNs - decodeNs),
        Duration.ofNanos(decodeNs));
  }

  private record FinishedRound(
      long number,
      List<Integer> contributors,
      List<Integer> joined,
      Map<Integer, Reason> leftOut,
      double totalWeight,
      long bytesSent,
      long frameBytes,
      Duration encodeTime,
      Duration wireTime,
      Duration decodeTime)
      implements Round {}
}
