package io.gradwire.experiments.train.run;

import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.DenseExchange;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The measurements of a {@link TrainingRun}. They are the same on every rank that took part from
 * the start.
 *
 * @param workers the number of members at the end
 * @param stepsPerEpoch the steps in one pass over the training set
 * @param exactActivationBytes the mean bytes that a worker would send to other stages in a step, in
 *     fp32
 * @param firstStep the step that the run resumed from, or 0
 * @param bytesTotal the mean of the total bytes that each worker wrote to its sockets, excluding
 *     the comparison steps
 * @param servers the number of parameter servers, or 0
 * @param maxLead the most steps by which any worker was ahead of the slowest
 * @param dense the cost of a dense step on the same link, or null if it was not measured
 * @param dgc the cost of a {@code dgc} step, or null if it was not measured
 * @param curve the learning curve; empty unless the plan asks for one
 */
public record TrainingResult(
    Compression compression,
    long parameters,
    int workers,
    int stages,
    int stepsPerEpoch,
    double exactActivationBytes,
    long firstStep,
    long lastStep,
    double accuracy,
    double loss,
    List<String> weightHashes,
    double bytesTotal,
    int servers,
    int maxLead,
    StepCost cost,
    @Nullable StepCost dense,
    @Nullable StepCost dgc,
    List<CurvePoint> curve) {

  public int replicas() {
    return workers / stages;
  }

  /** The mean size of a worker's gradient in fp32. */
  public double gradientBytes() {
    return (double) Float.BYTES * parameters / stages;
  }

  /** The bytes that a worker would send, and also receive, in a step without compression. */
  public double denseBytes() {
    if (servers > 0) {
      return gradientBytes();
    }
    return DenseExchange.bytesSent(Float.BYTES * parameters / stages, replicas())
        + exactActivationBytes;
  }

  /** Whether the replicas of each stage hold the same weights. */
  public boolean weightsAgree() {
    return IntStream.range(0, weightHashes.size())
        .allMatch(i -> weightHashes.get(i).equals(weightHashes.get(i % stages)));
  }
}
