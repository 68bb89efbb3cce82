package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.watch.Effort;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/** Measures one call's bytes and its encode and decode times, and builds the {@link Round} that the caller gets. The remaining time counts as wire time. */
final class Stopwatch {
  /** Work of the same kind with a shorter pause in between is recorded as one interval. */
  private static final long GAP_NS = 100_000;

  private static final int MAX_STRETCHES = 64;

  private final List<Effort.Stretch> stretches = new ArrayList<>();
  private long tensorBytes;
  private final long startNs = System.nanoTime();
  private long encodeNs;
  private long decodeNs;
  private long encodedBytes;

  void encoding(Runnable work) {
    encodeNs += time(true, work);
  }

  /** Counts one encoded chunk of this worker's contribution. */
  void encoded(long bytes) {
    encodedBytes += bytes;
  }

  long encodedBytes() {
    return encodedBytes;
  }

  void decoding(Runnable work) {
    decodeNs += time(false, work);
  }

  private long time(boolean encodes, Runnable work) {
    long beforeNs = System.nanoTime();
    work.run();
    long afterNs = System.nanoTime();
    int count = stretches.size();
    Effort.Stretch last = count == 0 ? null : stretches.get(count - 1);
    if (last != null && last.encodes() == encodes && beforeNs - last.endNs() < GAP_NS) {
      stretches.set(count - 1, new Effort.Stretch(encodes, last.startNs(), afterNs));
    } else if (count < MAX_STRETCHES) {
      stretches.add(new Effort.Stretch(encodes, beforeNs, afterNs));
    }
    return afterNs - beforeNs;
  }

  static long bytesOf(Tensor tensor) {
    return tensor.length() * tensor.dataType().bytes();
  }

  /** Counts one encoded chunk and the input that it was made from. */
  void encoded(Tensor input, long bytes) {
    tensorBytes += bytesOf(input);
    encoded(bytes);
  }

  /** Sets the sizes of the whole contribution, replacing the counts so far. */
  void contributed(Tensor whole, long bytes) {
    tensorBytes = bytesOf(whole);
    encodedBytes = bytes;
  }

  Effort effort() {
    return new Effort(tensorBytes, encodedBytes, encodeNs, decodeNs, List.copyOf(stretches));
  }

  Round finish(Result outcome, List<Integer> joined, long bytesSent) {
    List<Integer> contributors = new ArrayList<>();
    SortedMap<Integer, Round.Reason> leftOut = new TreeMap<>();
    double totalWeight = 0;
    for (int member = 0; member < outcome.offers().size(); member++) {
      Offer offer = outcome.offers().get(member);
      int rank = outcome.ranks().get(member);

      totalWeight += offer.weight();
      switch (offer.status()) {
        case CONTRIBUTES -> contributors.add(rank);
        case NO_WEIGHT -> leftOut.put(rank, Round.Reason.NO_WEIGHT);
        case NOT_FINITE -> leftOut.put(rank, Round.Reason.NOT_FINITE);
        case STALE -> leftOut.put(rank, Round.Reason.STALE);
      }
    }
    return new Finished(
        outcome.number(),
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

  private record Finished(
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
