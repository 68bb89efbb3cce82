package io.gradwire.experiments.plan;

import io.gradwire.compress.internal.codec.ExchangePattern;

/**
 * The predicted cost of one training step on a worker under a spec.
 *
 * @param routing how the exchange is routed, by the rule of {@code exchange=auto}
 * @param bytes the mean bytes sent in a step
 * @param memoryBytes the memory needed in addition to the model and its optimizer
 */
public record StepCostForecast(
    String spec, ExchangePattern routing, double bytes, double stepMs, double memoryBytes) {}
