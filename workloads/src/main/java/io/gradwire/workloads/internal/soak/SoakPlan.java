package io.gradwire.workloads.internal.soak;

import io.gradwire.compress.Compression;
import java.time.Duration;

/**
 * What a soak is asked to do.
 *
 * @param minMembers less than {@code workers}, so that one loss leaves enough
 * @param duration the time in which episodes begin
 * @param seed fixes the faults, but not the instants that they hit
 */
public record SoakPlan(
    int workers,
    int minMembers,
    Duration duration,
    long seed,
    Compression compression,
    Duration peerTimeout) {

  /** Longer than an episode's faults in a row, and then every worker starting on one core. */
  public Duration patience() {
    return Duration.ofSeconds(30 + 3L * workers).plus(peerTimeout.multipliedBy(6));
  }
}
