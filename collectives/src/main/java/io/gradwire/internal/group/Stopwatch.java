package io.gradwire.internal.group;

import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Rounds;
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

  /** All the time so far was encoding. */
  void encoded() {
    encodeNs = System.nanoTime() - startNs;
  }

  void decoding(Runnable work) {
    long before = System.nanoTime();
    work.run();
    decodeNs += System.nanoTime() - before;
  }

  Round finish(Rounds.Outcome outcome, View view, long frameBytes) {
    List<Integer> contributors = new ArrayList<>();
    SortedMap<Integer, Round.Reason> leftOut = new TreeMap<>();
    double totalWeight = 0;
    for (int member = 0; member < outcome.offers().size(); member++) {
      Offer offer = outcome.offers().get(member);
      int rank = view.members().get(member);
      totalWeight += offer.weight();
      switch (offer.status()) {
        case CONTRIBUTES -> contributors.add(rank);
        case NO_WEIGHT -> leftOut.put(rank, Round.Reason.NO_WEIGHT);
        case NOT_FINITE -> leftOut.put(rank, Round.Reason.NOT_FINITE);
      }
    }
    return new Finished(
        outcome.number(),
        List.copyOf(contributors),
        Collections.unmodifiableMap(leftOut),
        totalWeight,
        outcome.bytesSent(),
        frameBytes,
        Duration.ofNanos(encodeNs),
        Duration.ofNanos(System.nanoTime() - startNs - encodeNs - decodeNs),
        Duration.ofNanos(decodeNs));
  }

  private record Finished(
      long number,
      List<Integer> contributors,
      Map<Integer, Reason> leftOut,
      double totalWeight,
      long bytesSent,
      long frameBytes,
      Duration encodeTime,
      Duration wireTime,
      Duration decodeTime)
      implements Round {}
}
