package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import io.gradwire.training.Pipeline;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.SteppedReplica;
import java.util.function.ToDoubleFunction;
import org.jspecify.annotations.Nullable;

/** Accumulates the time and traffic of one worker's steps, starting at its construction. */
final class StepMeter {
  /** The metrics that are summed across workers. */
  private enum Figure {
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
  private final long from;
  private final double[] figures = new double[Figure.values().length];
  private final long startNs = System.nanoTime();

  private final double waitedBeforeMs;
  private @Nullable Round counted;

  StepMeter(Communicator world, Replica replica) {
    this.world = world;
    this.replica = replica;
    from = replica.step();
    counted = replica.lastRound().orElse(null);
    waitedBeforeMs = waitedMs();
    addCounters(-1);
  }

  private double waitedMs() {
    return replica instanceof SteppedReplica stepped
        ? stepped.timeWaited().map(time -> time.toNanos() / 1e6).orElse(Double.NaN)
        : Double.NaN;
  }

  @SuppressWarnings("EnumOrdinal") // All workers run the same build.
  private static int at(Figure figure) {
    return figure.ordinal();
  }

  private void addCounters(double sign) {
    figures[at(Figure.SENT)] += sign * world.bytesSent();
    figures[at(Figure.RECEIVED)] += sign * Gateway.of(world).bytesReceived();
    if (world instanceof Member member) {
      figures[at(Figure.SITE_BYTES)] += sign * member.siteBytesSent();
    }
    if (replica instanceof Pipeline<?> pipeline) {
      figures[at(Figure.ACTIVATION_BYTES)] += sign * pipeline.activationBytesSent();
    }
  }

  @SuppressWarnings("ReferenceEquality") // Compare by identity, because two rounds may have equal statistics.
  void stepped() {
    double steps = ++figures[at(Figure.STEPS)];
    double ms = (System.nanoTime() - startNs) / 1e6;
    figures[at(Figure.STEP_MS)] = ms;
    figures[at(Figure.STEPS_PER_SECOND)] = 1e3 * steps / ms;
    figures[at(Figure.WAIT_MS)] = waitedMs() - waitedBeforeMs;
    // Not every step has a new round: a pipeline with one replica has none, and local updates have
    // few.
    replica
        .lastRound()
        .filter(round -> round != counted)
        .ifPresent(
            round -> {
              counted = round;
              figures[at(Figure.ENCODE_MS)] += round.encodeTime().toNanos() / 1e6;
              figures[at(Figure.WIRE_MS)] += round.wireTime().toNanos() / 1e6;
              figures[at(Figure.DECODE_MS)] += round.decodeTime().toNanos() / 1e6;
              figures[at(Figure.FRAME_BYTES)] += (double) round.frameBytes();
            });
  }

  /** Stops counting bytes. */
  void stop() {
    addCounters(1);
  }

  /** Averages the metrics over all workers, which must call it together. {@code samples} is one worker's share of the examples in a step. */
  StepCost pool(Crew crew, double samples) {
    double[] sums = Tally.sum(crew, figures);
    double steps = sums[at(Figure.STEPS)];
    ToDoubleFunction<Figure> mean = figure -> steps == 0 ? Double.NaN : sums[at(figure)] / steps;
    return new StepCost(
        from,
        (int) Math.round(steps / crew.members().size()),
        mean.applyAsDouble(Figure.STEP_MS),
        mean.applyAsDouble(Figure.ENCODE_MS),
        mean.applyAsDouble(Figure.WIRE_MS),
        mean.applyAsDouble(Figure.DECODE_MS),
        mean.applyAsDouble(Figure.WAIT_MS),
        mean.applyAsDouble(Figure.SENT),
        mean.applyAsDouble(Figure.RECEIVED),
        mean.applyAsDouble(Figure.FRAME_BYTES),
        mean.applyAsDouble(Figure.SITE_BYTES),
        mean.applyAsDouble(Figure.ACTIVATION_BYTES),
        steps == 0 ? Double.NaN : samples * sums[at(Figure.STEPS_PER_SECOND)]);
  }
}
