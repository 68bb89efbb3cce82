package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.jspecify.annotations.Nullable;

/**
 * Runs a batch through one stage on the one-forward-one-backward (1F1B) schedule. The order of the
 * passes depends only on the stage's position and the number of micro-batches, so timing changes no
 * result. Each stage decides alone whether its gradient is finite, because a vote would cost a
 * round trip.
 */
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
  private final StageControlChannel control;
  private final ActivationChannel.@Nullable Downstream previous;
  private final ActivationChannel.@Nullable Upstream next;

  /** This stage's channel ends, by the names used in their checkpoint files. */
  private final Map<String, ActivationChannel> channels = new LinkedHashMap<>();

  private final Deque<PipelineStage.Pass<T>> inFlight = new ArrayDeque<>();
  private final Deque<CompletableFuture<Void>> sends = new ArrayDeque<>();

  PipelineSchedule(
      PipelineStage<T> stage,
      StageCoordinates coordinates,
      PipelineOptions options,
      Communicator all,
      StageControlChannel control) {
    this.stage = stage;
    this.coordinates = coordinates;
    this.control = control;
    microBatches = options.microBatches();
    ActivationOptions activations = options.activations();
    previous =
        coordinates.isFirst()
            ? null
            : ActivationChannel.fromPrevious(all, all.rank() - 1, activations);
    if (previous != null) {
      channels.put("in", previous);
    }
    try {
      next =
          coordinates.isLast() ? null : ActivationChannel.toNext(all, all.rank() + 1, activations);
    } catch (RuntimeException | Error e) {
      channels.values().forEach(ActivationChannel::close);
      throw e;
    }
    if (next != null) {
      channels.put("out", next);
    }
  }

  Map<String, ActivationChannel> channels() {
    return channels;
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
      PipelineStage.Pass<T> pass =
          previous == null
              ? stage.begin(microBatch, true, requireNonNull(inputs))
              : receive(previous, microBatch, ids);
      inFlight.add(pass);
      if (next == null) {
        loss += pass.finish(requireNonNull(labels));
      } else {
        Tensor activations = pass.forward();
        track(next.send(ids, pass.outputShape(), activations));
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

  private PipelineStage.Pass<T> receive(
      ActivationChannel.Downstream from, MicroBatch microBatch, long[] ids) {
    ActivationChannel.Batch batch = from.next();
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
    return stage.begin(microBatch, true, batch.shape(), batch.dataType(), from::receive);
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
        track(previous.send(pass.inputGradient()));
      }
    }
  }

  /**
   * Records a send, and checks those that have finished. A send finishes before the next batch's
   * gradient returns, so at most two batches' sends are held.
   */
  private void track(CompletableFuture<Void> send) {
    sends.add(send);
    while (!sends.isEmpty() && sends.element().isDone()) {
      await(sends.remove());
    }
  }

  /** Waits for all unfinished sends, each for at most the call timeout. */
  void flush() {
    while (!sends.isEmpty()) {
      await(sends.remove());
    }
  }

  private static void await(CompletableFuture<Void> send) {
    try {
      send.get();
    } catch (ExecutionException e) {
      throw e.getCause() instanceof RuntimeException cause
          ? (RuntimeException) cause.fillInStackTrace()
          : new IllegalStateException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException("the call was interrupted, so this worker left the pipeline");
    }
  }

  /** Runs a batch forward only. The last stage returns the loss. */
  double evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    double loss = 0;
    for (MicroBatch microBatch : MicroBatch.split(examples, microBatches)) {
      try (PipelineStage.Pass<T> pass =
          coordinates.isFirst()
              ? stage.begin(microBatch, false, requireNonNull(inputs))
              : control.receiveActivations(stage, microBatch)) {
        if (coordinates.isLast()) {
          loss += pass.finish(requireNonNull(labels));
        } else {
          control.sendActivations(pass.forward(), pass.outputShape());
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
