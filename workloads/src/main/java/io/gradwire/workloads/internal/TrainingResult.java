package io.gradwire.workloads.internal;

import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.DenseExchange;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * What a training run measured. It is the same on every rank that was there from the start.
 *
 * @param workers the members at the end
 * @param stepsInEpoch the steps of one pass over the training set
 * @param exactActivationBytes what a worker sends to other stages in a step in fp32, as a mean
 * @param firstStep the step that the run resumed from, or 0
 * @param bytesTotal all that a worker wrote to its sockets, as a mean, before any dense steps
 * @param servers how many parameter servers there were, or 0
 * @param maxLead the most steps by which a worker was ahead of the slowest
 * @param dense the cost of a dense step on the same link, if that was measured
 * @param dgc the same under {@code dgc}
 * @param curve empty unless the plan asks for one
 */
public record TrainingResult(
    Compression compression,
    long parameters,
    int workers,
    int stages,
    int stepsInEpoch,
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

  /** Of a worker, as a mean. */
  public double gradientBytes() {
    return (double) Float.BYTES * parameters / stages;
  }

  /** What a worker sends in a step if nothing is compressed, and also what it receives. */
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
