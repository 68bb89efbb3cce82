package io.gradwire.workloads.internal;

/**
 * What a step costs a worker, as a mean over steps and workers.
 *
 * @param from how many steps came before the measured ones
 */
public record StepCost(
    long from,
    int steps,
    double stepMs,
    double encodeMs,
    double wireMs,
    double decodeMs,
    double bytes,
    double frameBytes,
    double siteBytes,
    double activationBytes) {
  /** The forward and backward pass, the update, loading the batch, and waiting for other stages. */
  public double computeMs() {
    return stepMs - encodeMs - wireMs - decodeMs;
  }
}
