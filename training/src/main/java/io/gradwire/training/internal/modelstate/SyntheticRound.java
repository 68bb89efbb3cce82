package io.gradwire.training.internal.modelstate;

import io.gradwire.Round;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** A {@link Round} that describes something other than one round of the protocol. */
public record SyntheticRound(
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
  /** A step that a worker makes by itself, for the adapter's optimizer. Nothing is sent. */
  public static Round ofLocalStep(int rank, double examples) {
    Duration none = Duration.ZERO;
    return new SyntheticRound(
        0, List.of(rank), List.of(), Map.of(), examples, 0, 0, none, none, none);
  }

  /** A round that did not take place. */
  public static Round none() {
    Duration none = Duration.ZERO;
    return new SyntheticRound(0, List.of(), List.of(), Map.of(), 0, 0, 0, none, none, none);
  }

  /**
   * Several rounds as one, for a sharded step or a flush of local updates. Bytes sent and times are
   * summed; all else comes from the first round.
   */
  public static Round combine(List<Round> rounds) {
    Round first = rounds.get(0);
    return new SyntheticRound(
        first.number(),
        first.contributors(),
        first.joined(),
        first.leftOut(),
        first.totalWeight(),
        rounds.stream().mapToLong(Round::bytesSent).sum(),
        first.frameBytes(),
        total(rounds, Round::encodeTime),
        total(rounds, Round::wireTime),
        total(rounds, Round::decodeTime));
  }

  private static Duration total(List<Round> rounds, Function<Round, Duration> time) {
    return rounds.stream().map(time).reduce(Duration.ZERO, Duration::plus);
  }
}
