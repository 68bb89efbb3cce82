package io.gradwire.workloads.internal;

/**
 * What a step costs a worker, as a mean over steps and workers.
 *
 * @param from how many steps came before the measured ones
 * @param waitMs for an exchange that runs behind the steps; NaN if none does
 * @param samplesPerSecond of all workers together
 */
public record StepCost(
    long from,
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
  /** The forward and backward pass, the update, loading the batch, and waiting for other stages. */
  public double computeMs() {
    return stepMs - (overlaps() ? waitMs : encodeMs + wireMs + decodeMs);
  }

  public boolean overlaps() {
    return !Double.isNaN(waitMs);
  }
}
