package io.gradwire.internal.telemetry;

/**
 * How far a worker or a job has trained, and how fast it is training.
 *
 * @param step the model's step, or {@link #UNKNOWN} without a replica
 * @param epoch the finished epochs, or {@link #UNKNOWN} if nothing counts them
 * @param samplesPerSecond the rate over the last few seconds
 */
public record TrainingProgress(long step, long epoch, double samplesPerSecond) {
  public static final long UNKNOWN = -1;
  public static final TrainingProgress NONE = new TrainingProgress(UNKNOWN, UNKNOWN, 0);

  /** Whether a correct worker could report these values. */
  public boolean isPossible() {
    return step >= UNKNOWN
        && epoch >= UNKNOWN
        && samplesPerSecond >= 0
        && Double.isFinite(samplesPerSecond);
  }

  /** Combines two workers' progress: the later position, and the sum of their rates. */
  public TrainingProgress plus(TrainingProgress other) {
    return new TrainingProgress(
        Math.max(step, other.step),
        Math.max(epoch, other.epoch),
        samplesPerSecond + other.samplesPerSecond);
  }
}
