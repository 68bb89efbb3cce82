package io.gradwire.training.internal.modelstate;

import io.gradwire.Round;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/** Describes a step that a worker makes by itself, for the adapter's optimizer. Nothing is sent. */
public record LocalRound(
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
    implements Round {
  public static Round of(int rank, double examples) {
    Duration none = Duration.ZERO;
    return new LocalRound(0, List.of(rank), List.of(), Map.of(), examples, 0, 0, none, none, none);
  }
}
