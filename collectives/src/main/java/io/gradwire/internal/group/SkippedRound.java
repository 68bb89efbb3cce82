package io.gradwire.internal.group;

import io.gradwire.Round;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/** What a collective call returns on a worker that skips it, because it has yet to join. */
record SkippedRound(int rank) implements Round {
  @Override
  public long number() {
    return -1;
  }

  @Override
  public List<Integer> contributors() {
    return List.of();
  }

  @Override
  public List<Integer> joined() {
    return List.of();
  }

  @Override
  public Map<Integer, Reason> leftOut() {
    return Map.of(rank, Reason.STALE);
  }

  @Override
  public double totalWeight() {
    return 0;
  }

  @Override
  public long bytesSent() {
    return 0;
  }

  @Override
  public long frameBytes() {
    return 0;
  }

  @Override
  public Duration encodeTime() {
    return Duration.ZERO;
  }

  @Override
  public Duration wireTime() {
    return Duration.ZERO;
  }

  @Override
  public Duration decodeTime() {
    return Duration.ZERO;
  }
}
