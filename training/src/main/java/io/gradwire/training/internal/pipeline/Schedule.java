package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.jspecify.annotations.Nullable;

/** Runs a batch through one stage on the one-forward-one-backward (1F1B) schedule. The order of the passes depends only on the stage's position and the number of micro-batches, so timing changes no result. */
final class Schedule<T> implements AutoCloseable {
  /** The micro-batches in flight for each stage boundary after this stage, beyond the one that the next stage computes on. A boundary's transfers and round trip are hidden as long as they take less time than the passes of this many micro-batches. */
  static final int SLACK = 2;

  private final Stage<T> stage;
  private final Place place;
  private final int microBatches;
  private final Relay relay;
  private final ActivationChannel.@Nullable Downstream previous;
  private final ActivationChannel.@Nullable Upstream next;

  /** This stage's channel ends, by the names used in their checkpoint files. */
  private final Map<String, ActivationChannel> ends = new LinkedHashMap<>();

  private final Deque<Stage.Pass<T>> inFlight = new ArrayDeque<>();
  private final Deque<CompletableFuture<Void>> sends = new ArrayDeque<>();

  Schedule(Stage<T> stage, Place place, PipelineOptions options, Communicator all, Relay relay) {
    this.stage = stage;
    this.place = place;
    this.relay = relay;
    microBatches = options.microBatches();
    ActivationOptions activations = options.activations();
    previous =
        place.isFirst() ? null : ActivationChannel.fromPrevious(all, all.rank() - 1, activations);
    if (previous != null) {
      ends.put("in", previous);
    }
    try {
      next = place.isLast() ? null : ActivationChannel.toNext(all, all.rank() + 1, activations);
    } catch (RuntimeException | Error e) {
      ends.values().forEach(ActivationChannel::close);
      throw e;
    }
    if (next != null) {
      ends.put("out", next);
    }
  }

  Map<String, ActivationChannel> ends() {
    return ends;
  }

  void prefetch(long[] samples) {
    ends.values().forEach(end -> end.prefetch(samples));
  }

  /** Runs a batch forward and backward, and leaves its gradient in the stage. The last stage returns the loss. */
  double train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    int window = 1 + (place.stages() - 1 - place.stage()) * (1 + SLACK);
    double loss = 0;
    stage.beginBatch();
    for (MicroBatch part : MicroBatch.cut(samples.length, microBatches)) {
      long[] ids = part.of(samples);
      Stage.Pass<T> pass =
          previous == null
              ? stage.begin(part, true, requireNonNull(inputs))
              : receive(previous, part, ids);
      inFlight.add(pass);
      if (next == null) {
        loss += pass.finish(requireNonNull(labels));
      } else {
        Stage.Activations out = pass.forward();
        track(next.send(ids, out.shape(), out.values()));
      }
      if (inFlight.size() == window) {
        retire();
      }
    }
    while (!inFlight.isEmpty()) {
      retire();
    }
    return loss;
  }

  private Stage.Pass<T> receive(ActivationChannel.Downstream from, MicroBatch part, long[] ids) {
    ActivationChannel.Batch batch = from.next();
    long[] theirs = batch.samples();
    int at = Arrays.mismatch(ids, theirs);
    if (at >= 0) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "at index %d of the batch, %s has %s, but the stage before has %s; give every stage"
                  + " of a replica the same samples in the same order, as by shuffling with one"
                  + " seed",
              part.from() + at,
              place,
              sampleAt(ids, at),
              sampleAt(theirs, at)));
    }
    return stage.begin(part, true, batch.shape(), batch.dataType(), from::receive);
  }

  private static String sampleAt(long[] samples, int at) {
    return at < samples.length ? "sample " + samples[at] : "none";
  }

  /** Runs the backward pass of the oldest micro-batch in flight. */
  private void retire() {
    try (Stage.Pass<T> pass = inFlight.remove()) {
      if (next != null) {
        pass.backward(next::receive);
      }
      if (previous != null) {
        track(previous.send(pass.inputGradient()));
      }
    }
  }

  /** Records a send, and checks those that have finished. A send finishes before the next batch's gradient returns, so at most two batches' sends are held. */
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
    for (MicroBatch part : MicroBatch.cut(examples, microBatches)) {
      try (Stage.Pass<T> pass =
          place.isFirst()
              ? stage.begin(part, false, requireNonNull(inputs))
              : relay.take(stage, part)) {
        if (place.isLast()) {
          loss += pass.finish(requireNonNull(labels));
        } else {
          relay.pass(pass.forward());
        }
      }
    }
    return loss;
  }

  @Override
  public void close() {
    try {
      inFlight.forEach(Stage.Pass::close);
      inFlight.clear();
    } finally {
      ends.values().forEach(ActivationChannel::close);
    }
  }
}
