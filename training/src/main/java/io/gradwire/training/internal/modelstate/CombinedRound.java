package io.gradwire.training.internal.modelstate;

import io.gradwire.Round;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/**
 * Reports several rounds as one, for a sharded step or a flush of local updates. Bytes sent and
 * times are summed; all else comes from the first round.
 */
public record CombinedRound(List<Round> rounds) implements Round {
  public CombinedRound {
    rounds = List.copyOf(rounds);
  }

  @Override
  public long number() {
    return rounds.get(0).number();
  }

  @Override
  public List<Integer> contributors() {
    return rounds.get(0).contributors();
  }

  @Override
  public List<Integer> joined() {
    return rounds.get(0).joined();
  }

  @Override
  public Map<Integer, Reason> leftOut() {
    return rounds.get(0).leftOut();
  }

  @Override
  public double totalWeight() {
    return rounds.get(0).totalWeight();
  }

  @Override
  public long frameBytes() {
    return rounds.get(0).frameBytes();
  }

  @Override
  public long bytesSent() {
    return rounds.stream().mapToLong(Round::bytesSent).sum();
  }

  private Duration total(Function<Round, Duration> time) {
    return rounds.stream().map(time).reduce(Duration.ZERO, Duration::plus);
  }

  @Override
  public Duration encodeTime() {
    return total(Round::encodeTime);
  }

  @Override
  public Duration wireTime() {
    return total(Round::wireTime);
  }

  @Override
  public Duration decodeTime() {
    return total(Round::decodeTime);
  }
}
