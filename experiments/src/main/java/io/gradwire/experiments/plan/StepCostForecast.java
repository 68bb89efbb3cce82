package io.gradwire.experiments.plan;

import io.gradwire.compress.internal.codec.ExchangeMode;

/**
 * The predicted cost of one training step on a worker under a spec.
 *
 * @param routing how the exchange is routed, by the rule of {@code exchange=auto}
 * @param bytes the mean bytes sent in a step
 * @param memoryBytes the memory needed in addition to the model and its optimizer
 */
public record StepCostForecast(
    String spec, ExchangeMode routing, double bytes, double stepMs, double memoryBytes) {}
