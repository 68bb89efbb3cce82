package io.gradwire.workloads.internal;

import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.DenseExchange;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What a training run measured. It is the same on every rank that was there from the start.
 *
 * @param workers the members at the end
 * @param firstStep the step that the run resumed from, or 0
 * @param bytesTotal all that a worker wrote to its sockets, as a mean, before any dense steps
 * @param dense the cost of a dense step on the same link, if that was measured
 */
public record TrainingResult(
    Compression compression,
    long parameters,
    int workers,
    long firstStep,
    long lastStep,
    double accuracy,
    double loss,
    List<String> weightHashes,
    double bytesTotal,
    StepCost cost,
    @Nullable StepCost dense) {

  public double gradientBytes() {
    return (double) Float.BYTES * parameters;
  }

  /** What a worker sends in a dense all-reduce of the gradient. */
  public double denseBytes() {
    return DenseExchange.bytesSent(Float.BYTES * parameters, workers);
  }

  public boolean weightsAgree() {
    return weightHashes.stream().distinct().count() == 1;
  }
}
