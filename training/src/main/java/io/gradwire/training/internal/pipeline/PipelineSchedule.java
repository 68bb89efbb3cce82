package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.activation.ActivationEndpoint;
import io.gradwire.training.internal.activation.ActivationReceiver;
import io.gradwire.training.internal.activation.ActivationSender;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Runs a batch through one stage on the one-forward-one-backward (1F1B) schedule. The order of the
 * passes depends only on the stage's position and the number of micro-batches, so timing changes no
 * result. Each stage decides alone whether its gradient is finite, because a vote would cost a
 * round trip.
 */
@SuppressWarnings("FutureReturnValueIgnored") // The next send or flush throws a send's failure.
final class PipelineSchedule<T> implements AutoCloseable {
  /**
   * The micro-batches in flight for each stage boundary after this stage, beyond the one that the
   * next stage computes on. A boundary's transfers and round trip are hidden as long as they take
   * less time than the passes of this many micro-batches. The textbook schedule has none, and so
   * waits for the link at each micro-batch.
   */
  static final int EXTRA_IN_FLIGHT = 2;

  private final PipelineStage<T> stage;
  private final StageCoordinates coordinates;
  private final int microBatches;
  private final @Nullable ActivationReceiver previous;
  private final @Nullable ActivationSender next;

  /** This stage's channel ends, by the names used in their checkpoint files. */
  private final Map<String, ActivationEndpoint> channels = new LinkedHashMap<>();

  private final Deque<PipelineStage.Pass<T>> inFlight = new ArrayDeque<>();

  /** In {@code all}, the neighbouring stages have the ranks next to this worker's. */
  PipelineSchedule(
      PipelineStage<T> stage,
      StageCoordinates coordinates,
      PipelineOptions options,
      Communicator all) {
    this.stage = stage;
    this.coordinates = coordinates;

    microBatches = options.microBatches();
    ActivationOptions activations = options.activations();
    previous =
        coordinates.isFirst() ? null : ActivationReceiver.open(all, all.rank() - 1, activations);
    if (previous != null) {
      channels.put("in", previous);
    }
    try {
      next = coordinates.isLast() ? null : ActivationSender.open(all, all.rank() + 1, activations);
    } catch (RuntimeException | Error e) {
      channels.values().forEach(ActivationChannel::close);
      throw e;
    }
    if (next != null) {
      channels.put("out", next);
    }
  }

  Map<String, ActivationEndpoint> channels() {
    return channels;
  }

  long bytesSent() {
    return channels.values().stream().mapToLong(ActivationChannel::bytesSent).sum();
  }

  void prefetch(long[] samples) {
    channels.values().forEach(channel -> channel.prefetch(samples));
  }

  /**
   * Runs a batch forward and backward, and leaves its gradient in the stage. The last stage returns
   * the loss.
   */
  double train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    int window = 1 + (coordinates.stages() - 1 - coordinates.stage()) * (1 + EXTRA_IN_FLIGHT);
    double loss = 0;
    stage.beginBatch();
    for (MicroBatch microBatch : MicroBatch.split(samples.length, microBatches)) {
      long[] ids = Arrays.copyOfRange(samples, microBatch.from(), microBatch.to());
      PipelineStage.Pass<T> pass = begin(microBatch, true, ids, inputs);
      inFlight.add(pass);
      if (next == null) {
        loss += pass.finish(requireNonNull(labels));
      } else {
        Tensor activations = pass.forward();
        next.send(ids, pass.outputShape(), activations);
      }
      if (inFlight.size() == window) {
        backwardOldest();
      }
    }
    while (!inFlight.isEmpty()) {
      backwardOldest();
    }
    return loss;
  }

  /** Starts a pass on the inputs, or on the previous stage's activations of the same samples. */
  private PipelineStage.Pass<T> begin(
      MicroBatch microBatch, boolean training, long[] ids, @Nullable T inputs) {
    if (previous == null) {
      return stage.begin(microBatch, training, requireNonNull(inputs));
    }
    ActivationChannel.Batch batch = previous.next();
    long[] receivedIds = batch.samples();
    int at = Arrays.mismatch(ids, receivedIds);
    if (at >= 0) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "at index %d of the batch, %s has %s, but the stage before has %s; give every stage"
                  + " of a replica the same samples in the same order, as by shuffling with one"
                  + " seed",
              microBatch.from() + at,
              coordinates,
              sampleAt(ids, at),
              sampleAt(receivedIds, at)));
    }
    return stage.begin(microBatch, training, batch.shape(), batch.dataType(), previous::receive);
  }

  private static String sampleAt(long[] samples, int at) {
    return at < samples.length ? "sample " + samples[at] : "none";
  }

  /** Runs the backward pass of the oldest micro-batch in flight. */
  private void backwardOldest() {
    try (PipelineStage.Pass<T> pass = inFlight.remove()) {
      if (next != null) {
        pass.backward(next::receive);
      }
      if (previous != null) {
        previous.send(pass.inputGradient());
      }
    }
  }

  /** Waits for all unfinished sends, each for at most the call timeout. */
  void flush() {
    channels.values().forEach(ActivationEndpoint::awaitSent);
  }

  /** Runs a batch forward only. The last stage returns the loss. */
  double evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    double loss = 0;
    for (MicroBatch microBatch : MicroBatch.split(examples, microBatches)) {
      try (PipelineStage.Pass<T> pass =
          begin(microBatch, false, new long[microBatch.count()], inputs)) {
        if (next == null) {
          loss += pass.finish(requireNonNull(labels));
        } else {
          Tensor activations = pass.forward();
          next.sendForEvaluation(microBatch.count(), pass.outputShape(), activations);
        }
      }
    }
    return loss;
  }

  @Override
  public void close() {
    try {
      inFlight.forEach(PipelineStage.Pass::close);
      inFlight.clear();
    } finally {
      channels.values().forEach(ActivationChannel::close);
    }
  }
}
