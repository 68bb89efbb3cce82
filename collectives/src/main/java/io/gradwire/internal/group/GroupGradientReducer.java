package io.gradwire.internal.group;

import io.gradwire.GradientReducer;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.CheckpointWrittenVote;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.call.ReducerCore;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.call.TrainedSampleCounter;
import io.gradwire.internal.exchange.CallSignature;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The implementation of {@link GradientReducer}. It runs the steps of a {@link ReducerCore} as
 * calls of a {@link GroupCommunicator}.
 */
public final class GroupGradientReducer implements GradientReducer {
  private static final Logger LOG = LoggerFactory.getLogger(GroupGradientReducer.class);

  private final GroupCommunicator communicator;
  private final GroupMember member;
  private final ReducerRegistry registry;
  private final ReducerCore reducerCore;
  private final Runnable reportResidual;

  GroupGradientReducer(GroupCommunicator communicator, ReducerCore reducerCore) {
    this.communicator = communicator;
    member = communicator.member();
    registry = member.reducers;
    this.reducerCore = reducerCore;
    reportResidual =
        communicator
            .workerContext()
            .telemetry()
            .residualReporter(reducerCore.name(), reducerCore.state()::residualSquares);
  }

  /** See {@link ReducerCore#attachModel}. */
  public void share(ReplicatedState model) {
    reducerCore.attachModel(model);
  }

  /** See {@link ReducerCore#setSaveVote}. */
  public void countSaves(CheckpointWrittenVote vote) {
    reducerCore.setSaveVote(vote);
  }

  /** See {@link ReducerCore#setSampleCounter}. */
  public void countSamples(TrainedSampleCounter counter) {
    reducerCore.setSampleCounter(counter);
  }

  /** Returns how many of the communicator's reducers have a model to send to joiners. */
  public int sharedModelCount() {
    return call(() -> registry.models().size());
  }

  private <T> T call(Supplier<T> body) {
    return member.call(
        () -> {
          if (!registry.isOpen(reducerCore)) {
            throw new IllegalStateException("the reducer \"" + reducerCore.name() + "\" is closed");
          }
          return body.get();
        });
  }

  private void run(Runnable body) {
    call(
        () -> {
          body.run();
          return true;
        });
  }

  @Override
  public Round reduce(Tensor gradient, double weight) {
    if (weight > 0) {
      communicator.workerContext().onServerStep();
    }
    return reduce(gradient, weight, UnaryOperator.identity());
  }

  @Override
  public CompletableFuture<Round> reduceAsync(Tensor gradient, double weight) {
    reducerCore.checkArguments(gradient, weight);
    return member.queue.submit(() -> reduce(gradient, weight));
  }

  /**
   * Reduces, and requires the ranks to agree also on the fields that {@code extendSignature} adds
   * to the call's signature.
   */
  public Round reduce(
      Tensor gradient, double weight, UnaryOperator<CallSignature> extendSignature) {
    reducerCore.checkArguments(gradient, weight);
    return call(
        () -> {
          int members = member.view().members().size();
          Round round =
              member.runAtJoinPoint(reducerCore.step(gradient, weight, members, extendSignature));
          reportResidual.run();
          reducerCore.countNotFinite(round);
          return round;
        });
  }

  @Override
  public void markWeightsCurrent() {
    run(() -> registry.staleWeightGuard().markCurrent(reducerCore.name()));
  }

  /**
   * Starts a new spec epoch with other settings of the same codec, and keeps the residuals. Every
   * member must call it between the same two rounds, or the next round fails as a mismatch. A
   * joiner adopts the group's settings. A checkpoint does not record them.
   */
  public void changeCompression(Compression compression) {
    run(() -> reducerCore.changeCompression(compression));
  }

  /** See {@link ReducerState#markNotFinite}. */
  public void markNotFinite() {
    run(() -> reducerCore.state().markNotFinite());
  }

  /** Returns the slices for which {@link #flush} must be called, in order. */
  public List<FlushRounds.Slice> flushSlices() {
    return reducerCore.flushSlices();
  }

  /**
   * Replaces a slice by the exact weighted mean of its elements, bypassing the codec and its state.
   */
  public Round flush(FlushRounds.Slice slice, Tensor whole, double weight) {
    reducerCore.checkArguments(whole, weight);
    return call(() -> member.runAtJoinPoint(reducerCore.flush(slice, whole, weight)));
  }

  /**
   * Returns the number of rounds so far with a nonzero total weight. Call it only inside a round.
   */
  public long steps() {
    return reducerCore.state().steps();
  }

  /** Applies {@code work} to the reducer's state, as a call of the communicator. */
  public <T> T withState(Function<ReducerState, T> work) {
    return call(() -> work.apply(reducerCore.state()));
  }

  @Override
  public void save(Path file) {
    withState(
        state -> communicator.save(() -> state.saveForRank(communicator.view().members()), file));
  }

  @Override
  public void restore(Path file) {
    run(
        () -> {
          if (member.view().isJoining()) {
            LOG.info(
                "Not restoring {}: a worker that joins a running group starts without residuals",
                file);
          } else {
            reducerCore.state().restore(file);
          }
        });
  }

  @Override
  public void close() {
    communicator.awaitAsyncCalls();
    member.queue.runBetweenCalls(
        () -> {
          try {
            if (registry.isOpen(reducerCore) && communicator.isIntact()) {
              registry.staleWeightGuard().requireCurrent(reducerCore.name());
            }
          } finally {
            registry.close(reducerCore);
          }
        });
  }
}
