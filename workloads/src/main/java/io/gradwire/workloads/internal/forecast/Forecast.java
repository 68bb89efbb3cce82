package io.gradwire.workloads.internal.forecast;

import io.gradwire.compress.internal.codec.Routing;

/**
 * The predicted cost of one training step on a worker under a spec.
 * @param way how the exchange is routed, by the rule of {@code exchange=auto}
 * @param bytes the mean bytes sent in a step
 * @param memoryBytes the memory needed in addition to the model and its optimizer
 */
public record Forecast(String spec, Routing way, double bytes, double stepMs, double memoryBytes) {}
