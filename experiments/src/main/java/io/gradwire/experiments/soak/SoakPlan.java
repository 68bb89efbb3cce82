package io.gradwire.experiments.soak;

import io.gradwire.compress.Compression;
import io.gradwire.internal.election.VoterSelection;
import java.time.Duration;

/**
 * The parameters of a soak test.
 *
 * @param minMembers less than {@code workers}, so that the group survives one loss
 * @param duration the time during which new episodes of faults begin
 * @param seed determines the faults, but not the exact instants at which they hit
 */
public record SoakPlan(
    int workers,
    int minMembers,
    Duration duration,
    long seed,
    Compression compression,
    Duration peerTimeout,
    boolean separateCoordinator) {
  /** How many workers vote when all are there, if they elect the coordinator. */
  int voters() {
    return separateCoordinator ? 0 : VoterSelection.votersAmong(workers);
  }

  /** The most faults that may overlap. A job survives the loss of only a minority of its voters. */
  int maxFaults() {
    return separateCoordinator ? 3 : voters() / 2;
  }

  /**
   * Longer than an episode's faults in sequence, plus the time for all workers to start on one
   * core.
   */
  public Duration hangTimeout() {
    return Duration.ofSeconds(30 + 3L * workers).plus(peerTimeout.multipliedBy(6));
  }
}
