package io.gradwire.experiments.train.run;

import io.gradwire.compress.Compression;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The measurements of a {@link TrainingRun}. They are the same on every rank that took part from
 * the start.
 *
 * @param stepsPerEpoch the steps in one pass over the training set
 * @param denseBytes the bytes that a worker would send in a step without compression
 * @param firstStep the step that the run resumed from, or 0
 * @param bytesTotal the mean of the total bytes that each worker wrote to its sockets, excluding
 *     the comparison steps
 * @param maxLead the most steps by which any worker was ahead of the slowest
 * @param dense the cost of a dense step on the same link, or null if it was not measured
 * @param dgc the cost of a {@code dgc} step, or null if it was not measured
 * @param curve the learning curve; empty unless the plan asks for one
 * @param isReporter whether this worker was the leader at the end, and so should print the report
 */
public record TrainingResult(
    Compression compression,
    int stages,
    int stepsPerEpoch,
    double denseBytes,
    long firstStep,
    long lastStep,
    double accuracy,
    double loss,
    List<String> weightHashes,
    double bytesTotal,
    int maxLead,
    StepCost cost,
    @Nullable StepCost dense,
    @Nullable StepCost dgc,
    List<LearningCurvePoint> curve,
    boolean isReporter) {
  /** The number of members at the end. */
  public int workers() {
    return weightHashes.size();
  }

  public int replicas() {
    return workers() / stages;
  }

  /** Whether the replicas of each stage hold the same weights. */
  public boolean weightsAgree() {
    // Every stage has a worker, and different stages have different weights.
    return weightHashes.stream().distinct().count() <= stages;
  }
}
