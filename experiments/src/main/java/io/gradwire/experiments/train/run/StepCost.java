package io.gradwire.experiments.train.run;

/**
 * The time and traffic of a training step, as means over the measured steps and the workers.
 *
 * @param measuredAfter the number of steps before the measured ones
 * @param waitMs the time spent waiting for an exchange that overlaps the steps; NaN without overlap
 * @param samplesPerSecond the throughput of all workers together
 */
public record StepCost(
    long measuredAfter,
    int steps,
    double stepMs,
    double encodeMs,
    double wireMs,
    double decodeMs,
    double waitMs,
    double bytes,
    double bytesReceived,
    double frameBytes,
    double siteBytes,
    double activationBytes,
    double samplesPerSecond) {
  /**
   * The time of the forward and backward passes, the update, loading the batch, and waiting for
   * other stages.
   */
  public double computeMs() {
    return stepMs - (isOverlapped() ? waitMs : encodeMs + wireMs + decodeMs);
  }

  public boolean isOverlapped() {
    return !Double.isNaN(waitMs);
  }
}
