package io.gradwire.training.internal.checkpoint;

import java.util.Comparator;

/**
 * Identifies one checkpoint, which consists of a file for each rank. Within a run, a later
 * checkpoint compares as greater.
 *
 * @param members how many ranks were to write a file
 */
public record CheckpointId(RunAttempt attempt, long step, int members)
    implements Comparable<CheckpointId> {
  private static final Comparator<CheckpointId> ORDER =
      Comparator.<CheckpointId>comparingInt(id -> id.attempt.number())
          .thenComparingLong(CheckpointId::step)
          .thenComparingInt(CheckpointId::members)
          .thenComparingInt(id -> id.attempt.nonce())
          .thenComparingInt(id -> id.attempt.run());

  public CheckpointFileName file(int rank) {
    return new CheckpointFileName(this, rank);
  }

  public CheckpointFileName seal() {
    return new CheckpointFileName(this, CheckpointFileName.SEAL);
  }

  @Override
  public int compareTo(CheckpointId other) {
    return ORDER.compare(this, other);
  }
}
