package io.gradwire.workloads.internal;

/** What a step costs a worker, as a mean over steps and workers. */
public record StepCost(
    int steps,
    double stepMs,
    double encodeMs,
    double wireMs,
    double decodeMs,
    double bytes,
    double frameBytes,
    double siteBytes) {
  /** The forward and backward pass, the update, and loading the batch. */
  public double computeMs() {
    return stepMs - encodeMs - wireMs - decodeMs;
  }
}
