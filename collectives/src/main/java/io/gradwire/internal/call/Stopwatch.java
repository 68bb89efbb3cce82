package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Result;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/** Splits a round's time into encoding, decoding and the rest, which is the wire's. */
final class Stopwatch {
  private final long startNs = System.nanoTime();
  private long encodeNs;
  private long decodeNs;
  private long encodedBytes;

  void encoding(Runnable work) {
    long before = System.nanoTime();
    work.run();
    encodeNs += System.nanoTime() - before;
  }

  /** Counts a piece of this worker's contribution. */
  void encoded(long bytes) {
    encodedBytes += bytes;
  }

  long encodedBytes() {
    return encodedBytes;
  }

  void decoding(Runnable work) {
    long before = System.nanoTime();
    work.run();
    decodeNs += System.nanoTime() - before;
  }

  Round finish(Result outcome, List<Integer> joined, long bytesSent, long frameBytes) {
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
        frameBytes,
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
