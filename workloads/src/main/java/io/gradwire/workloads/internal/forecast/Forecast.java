package io.gradwire.workloads.internal.forecast;

import io.gradwire.compress.internal.codec.Routing;

/**
 * What a step is predicted to cost a worker.
 *
 * @param way how its exchange goes, by the rule of {@code exchange=auto}
 * @param bytes sent, as a mean over steps
 * @param memoryBytes beyond the model and its optimizer
 */
public record Forecast(String spec, Routing way, double bytes, double stepMs, double memoryBytes) {}
