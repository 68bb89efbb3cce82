package io.gradwire.experiments.train.run;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.experiments.report.MeasurementGatherer;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.Pipeline;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.replica.DefaultReplica;
import java.util.function.ToDoubleFunction;
import org.jspecify.annotations.Nullable;

/** Accumulates the time and traffic of one worker's steps, starting at its construction. */
final class StepCostMeter {
  /** The metrics that are summed across workers. */
  private enum Metric {
    STEPS,
    STEP_MS,
    ENCODE_MS,
    WIRE_MS,
    DECODE_MS,
    WAIT_MS,
    FRAME_BYTES,
    SENT,
    RECEIVED,
    SITE_BYTES,
    ACTIVATION_BYTES,
    STEPS_PER_SECOND
  }

  private final Communicator world;
  private final Replica replica;
  private final long measuredAfter;
  private final double[] totals = new double[Metric.values().length];
  private final long startNs = System.nanoTime();

  private final double waitedBeforeMs;
  private @Nullable Round lastCountedRound;

  StepCostMeter(Communicator world, Replica replica) {
    this.world = world;
    this.replica = replica;
    measuredAfter = replica.step();
    lastCountedRound = replica.lastRound().orElse(null);
    waitedBeforeMs = waitedMs();
    addCounters(-1);
  }

  private double waitedMs() {
    return replica instanceof DefaultReplica stepped
        ? stepped.strategy().timeWaited().map(time -> time.toNanos() / 1e6).orElse(Double.NaN)
        : Double.NaN;
  }

  @SuppressWarnings("EnumOrdinal") // All workers run the same build.
  private static int indexOf(Metric metric) {
    return metric.ordinal();
  }

  private void addCounters(double sign) {
    totals[indexOf(Metric.SENT)] += sign * world.bytesSent();
    totals[indexOf(Metric.RECEIVED)] += sign * WorkerContext.of(world).bytesReceived();
    if (world instanceof GroupCommunicator communicator) {
      totals[indexOf(Metric.SITE_BYTES)] += sign * communicator.siteBytesSent();
    }
    if (replica instanceof Pipeline<?> pipeline) {
      totals[indexOf(Metric.ACTIVATION_BYTES)] += sign * pipeline.activationBytesSent();
    }
  }

  @SuppressWarnings(
      "ReferenceEquality") // Compare by identity, because two rounds may have equal statistics.
  void onStep() {
    double steps = ++totals[indexOf(Metric.STEPS)];
    double ms = (System.nanoTime() - startNs) / 1e6;
    totals[indexOf(Metric.STEP_MS)] = ms;
    totals[indexOf(Metric.STEPS_PER_SECOND)] = 1e3 * steps / ms;
    totals[indexOf(Metric.WAIT_MS)] = waitedMs() - waitedBeforeMs;
    // Not every step has a new round: a pipeline with one replica has none, and local updates have
    // few.
    replica
        .lastRound()
        .filter(round -> round != lastCountedRound)
        .ifPresent(
            round -> {
              lastCountedRound = round;
              totals[indexOf(Metric.ENCODE_MS)] += round.encodeTime().toNanos() / 1e6;
              totals[indexOf(Metric.WIRE_MS)] += round.wireTime().toNanos() / 1e6;
              totals[indexOf(Metric.DECODE_MS)] += round.decodeTime().toNanos() / 1e6;
              totals[indexOf(Metric.FRAME_BYTES)] += (double) round.frameBytes();
            });
  }

  /** Stops counting bytes. */
  void stop() {
    addCounters(1);
  }

  /**
   * Averages the metrics over all workers, which must call it together. {@code samples} is one
   * worker's share of the examples in a step.
   */
  StepCost aggregate(MeasurementGatherer group, double samples) {
    double[] sums = group.sum(totals);
    double steps = sums[indexOf(Metric.STEPS)];
    ToDoubleFunction<Metric> mean =
        metric -> steps == 0 ? Double.NaN : sums[indexOf(metric)] / steps;
    return new StepCost(
        measuredAfter,
        (int) Math.round(steps / group.members().size()),
        mean.applyAsDouble(Metric.STEP_MS),
        mean.applyAsDouble(Metric.ENCODE_MS),
        mean.applyAsDouble(Metric.WIRE_MS),
        mean.applyAsDouble(Metric.DECODE_MS),
        mean.applyAsDouble(Metric.WAIT_MS),
        mean.applyAsDouble(Metric.SENT),
        mean.applyAsDouble(Metric.RECEIVED),
        mean.applyAsDouble(Metric.FRAME_BYTES),
        mean.applyAsDouble(Metric.SITE_BYTES),
        mean.applyAsDouble(Metric.ACTIVATION_BYTES),
        steps == 0 ? Double.NaN : samples * sums[indexOf(Metric.STEPS_PER_SECOND)]);
  }
}
