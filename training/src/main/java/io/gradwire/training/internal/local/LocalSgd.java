package io.gradwire.training.internal.local;

import io.gradwire.GradwireException;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.ReducedModelLifecycle;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One worker's side of local updates. Its owner reports each step of the worker's own optimizer,
 * and it periodically exchanges the changes of the weights with the group.
 *
 * <p>At most one exchange runs in the background, and the next one waits for it, so the results
 * never depend on timing. A rank that has run out of steps keeps taking part in rounds with weight
 * 0 until all ranks have run out.
 */
final class LocalSgd implements AutoCloseable {

  private static final Logger LOG = LoggerFactory.getLogger(LocalSgd.class);

  private final GroupCommunicator world;
  private final LocalSgdSpec spec;

  private final ModelState model;
  private final Kernels kernels;
  private final GroupGradientReducer reducer;
  private final OuterOptimizer outerOptimizer;
  private final WorkerWeights workerWeights;
  private final LocalSgdState state;
  private final LocalSgdFlush flush;
  private final LocalSgdBarrier barrier;
  private final ReducedModelLifecycle session;

  /** The steps since the last exchange. {@link #examples} counts their examples. */
  private long stepsSinceExchange;

  private double examples;

  /** Whether the worker's weights equal the shared weights, and the other workers know that. */
  private boolean synced = true;

  /**
   * The examples since the worker last adopted the shared weights. They are its weight in a flush.
   */
  private double unflushedExamples;

  /**
   * Whether an exchange has put the residual into the worker's weights since it last adopted the
   * shared weights.
   */
  private boolean weightsIncludeResidual;

  private long waitedNs;
  private boolean exchangePending;
  private volatile @Nullable Round finishedRound;
  private volatile @Nullable Throwable failure;
  private @Nullable Round lastRound;

  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is
   * joining.
   */
  LocalSgd(GroupCommunicator world, String name, LocalSgdSpec spec, ModelState model) {
    this.world = world;
    this.spec = spec;

    this.model = model;
    ModelAdapter adapter = model.adapter();
    reducer = world.reducer(name, adapter.layout(), spec.deltaCompression());
    kernels = world.settings().kernels().open();
    try {
      outerOptimizer = new OuterOptimizer(spec, adapter.layout(), kernels, adapter.weights());
      workerWeights = new WorkerWeights(world.rank(), adapter, kernels, outerOptimizer);
      LocalWorkerModel localModel =
          new LocalWorkerModel(
              model, workerWeights, () -> stepsSinceExchange, world.settings().isElastic());
      state = new LocalSgdState(outerOptimizer, model.describeStructure(), localModel);
      flush =
          new LocalSgdFlush(world, reducer, outerOptimizer, workerWeights, this::adoptGroupState);
      barrier = new LocalSgdBarrier(world, model, workerWeights, state, this::adoptGroupState);
      CheckpointContents checkpointable =
          new LocalSgdCheckpoint(world, reducer, outerOptimizer, model);
      session =
          new ReducedModelLifecycle(world, reducer, model, checkpointable, this::adoptGroupState);
      if (session.start(state)) {
        workerWeights.initializeShared();
      }
      markSynced();
    } catch (RuntimeException | Error e) {
      try (kernels;
          reducer) {
        throw e;
      }
    }
  }

  Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  Optional<Duration> timeWaited() {
    return spec.overlap() ? Optional.of(Duration.ofNanos(waitedNs)) : Optional.empty();
  }

  /** Whether the next step is followed by an exchange. */
  boolean isExchangeDue() {
    return stepsSinceExchange + 1 >= spec.every() || world.view().isJoining();
  }

  /**
   * Adopts the group's weights, step and epoch if this worker has caught up with the group, as a
   * joiner, since the last call.
   */
  void adoptGroupState() {
    LocalSgdState.CatchUp catchUp = state.takeCatchUp();
    if (catchUp != null) {
      LocalSgdState.Position to = catchUp.position();
      long laterSteps = catchUp.inBackground() ? stepsSinceExchange : 0;
      model.setCounts(to.step() + laterSteps, to.epoch(), to.modelEpoch());
      model.hyperparameterTracker().adopt(to.hyperparameters());
      stepsSinceExchange = to.stepsSinceExchange() + laterSteps;
      barrier.onJoined();
      adoptSharedWeights();
    }
  }

  private void adoptSharedWeights() {
    workerWeights.adoptShared();
    examples = 0;
    unflushedExamples = 0;
    weightsIncludeResidual = false;
  }

  private void markSynced() {
    synced = true;
    workerWeights.watchForChanges();
  }

  WorkerWeights workerWeights() {
    return workerWeights;
  }

  /**
   * Counts an optimizer step, and starts an exchange if one is due. In that case the weights must
   * already include the step.
   */
  void onStep(double stepExamples, boolean due) {
    WorkerContext.of(world).onServerStep();
    stepsSinceExchange++;
    examples += stepExamples;
    unflushedExamples += stepExamples;
    synced = false;
    workerWeights.stopWatching();
    if (due) {
      exchange(spec.overlap());
    }
  }

  private void awaitAndAdopt() {
    awaitExchange();
    adoptGroupState();
  }

  /** Waits for the background exchange, if there is one, and rethrows its failure. */
  void awaitExchange() {
    if (exchangePending) {
      long startNs = System.nanoTime();
      world.awaitAsyncCalls();
      waitedNs += System.nanoTime() - startNs;
      exchangePending = false;
      Throwable thrown = failure;
      failure = null;
      if (thrown instanceof Error error) {
        throw error;
      } else if (thrown instanceof GradwireException failed) {
        // The background thread's stack does not show where the program was.
        failed.fillInStackTrace();
        throw failed;
      } else if (thrown != null) {
        throw (RuntimeException) thrown;
      }
      lastRound = finishedRound;
    }
  }

  private Optional<Tensor> residual() {
    return reducer.withState(residuals -> Optional.ofNullable(residuals.unsent()));
  }

  private void rebase(float decay) {
    workerWeights.rebase(residual().orElse(null), decay);
    weightsIncludeResidual = true;
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The outcome is stored in fields.
  private void exchange(boolean overlaps) {
    awaitAndAdopt();
    // Weight each rank by its mean batch size. A rank with fewer steps already has a smaller
    // change.
    double weight = examples > 0 ? examples / Math.max(1, stepsSinceExchange) : 1;
    boolean recovered = workerWeights.revertIfNonFinite();
    rebase((float) spec.decay());
    if (recovered) {
      outerOptimizer.markNotFinite();
    }
    stepsSinceExchange = 0;
    examples = 0;
    boolean joining = world.view().isJoining();
    // A round that admits a joiner copies all of the communicator's models, so none of them may be
    // training meanwhile.
    boolean mayCopyOtherModels = world.settings().isElastic() && reducer.sharedModelCount() > 1;
    if (overlaps && !joining && !mayCopyOtherModels && state.tryBeginBackgroundRound()) {
      try {
        world.runAsync(() -> runInBackground(weight));
      } catch (RuntimeException e) {
        state.endBackgroundRound();
        throw e;
      }
      exchangePending = true;
      return;
    }
    Round round = runRound(weight);
    adoptGroupState();
    if (overlaps && !joining) {
      // The round ran in the foreground only because of joiners, so report it at the same point as
      // a background round.
      finishedRound = round;
      exchangePending = true;
    } else {
      lastRound = round;
      rebase(1);
    }
  }

  private boolean runInBackground(double weight) {
    try {
      finishedRound = runRound(weight);
    } catch (RuntimeException | Error e) {
      failure = e;
    } finally {
      state.endBackgroundRound();
    }
    return true;
  }

  private Round runRound(double weight) {
    Round round =
        reducer.reduce(
            outerOptimizer.change(),
            weight,
            call -> state.addPeriodicChecksum(call, reducer.steps()));
    outerOptimizer.apply(round);
    barrier.onRoundFinished(round);
    return round;
  }

  /**
   * Exchanges the remaining progress, applies the others' rounds until all ranks have arrived, and
   * adopts the shared weights.
   */
  void sync(boolean endsEpoch) {

    workerWeights.requireUnmodified();
    boolean groupEndsEpoch = syncOnce(endsEpoch);
    // The others may still have batches, and have synced only in order to save.
    while (endsEpoch ? !groupEndsEpoch : barrier.wereOnlyOthersSaving()) {
      groupEndsEpoch = syncOnce(endsEpoch);
    }
    // A worker that joined meanwhile may have arrived at the group's epoch end instead of a plain
    // sync.
    if (groupEndsEpoch && !endsEpoch) {
      model.countEpoch(true);
    }
    markSynced();
  }

  /** Returns whether the group ends an epoch at this barrier. */
  private boolean syncOnce(boolean endsEpoch) {
    barrier.begin();
    awaitAndAdopt();
    boolean flushes = spec.density() < 1 && spec.keep() > 0;
    if (stepsSinceExchange > 0 && !flushes) {
      exchange(false);
    }
    boolean othersStepped = false;
    for (Round round = runRound(0); ModelState.isStep(round); round = runRound(0)) {
      barrier.onOthersStepped();
      lastRound = round;
      othersStepped = true;
    }
    adoptGroupState();
    if (flushes) {
      flush(othersStepped);
    }
    boolean groupEndsEpoch = barrier.await(endsEpoch);
    stepsSinceExchange = 0;
    adoptSharedWeights();
    return groupEndsEpoch;
  }

  /** Merges the workers' unsent progress into the shared weights. */
  private void flush(boolean othersStepped) {
    workerWeights.revertIfNonFinite();
    if (othersStepped) {
      // Otherwise the flush would undo a part of the rounds that the others made meanwhile.
      rebase(1);
    }
    Optional<Round> round = flush.run(() -> unflushedExamples);
    adoptGroupState();
    if (round.isPresent() && weightsIncludeResidual) {
      residual().ifPresent(outerOptimizer::subtractFlushed);
    }
    lastRound = round.orElse(lastRound);
  }

  /**
   * Saves a checkpoint, after running {@code syncAction} unless the weights are already synced. A
   * worker that is joining saves nothing.
   */
  void save(Path folder, Runnable syncAction) {
    if (world.view().isJoining()) {
      LOG.warn(
          "Not saving to {}, since rank {} has yet to join or rejoin the group",
          folder,
          world.rank());
      return;
    }
    if (synced && model.batches() == 0) {

      workerWeights.requireUnmodified();
      workerWeights.watchForChanges();
    } else {
      barrier.syncForSave(syncAction);
    }
    session.save(folder);
  }

  boolean isSynced() {
    return synced;
  }

  boolean load(Path folder, boolean resumes) {
    awaitAndAdopt();
    return session.load(
        folder,
        resumes,
        () -> {
          stepsSinceExchange = 0;
          adoptSharedWeights();
          markSynced();
        });
  }

  /**
   * Returns whether all ranks are closing. Unlike a sync, this does not wait for ranks that still
   * have batches, because an exception may be leaving the try block that closes the replica.
   */
  boolean areAllClosing() {
    awaitExchange();
    if (!world.isIntact()) {
      return false;
    }
    awaitAndAdopt();
    if (world.view().isJoining()) {
      return false;
    }
    try {
      world.gather(SyncStrategy.closingCall(world.settings()), new byte[0]);
      return true;
    } catch (LeftOnMismatchException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; it"
              + " keeps its own weights",
          world.rank());
      return false;
    }
  }

  /** The session closes first, since it waits for a background exchange, which uses the kernels. */
  @Override
  public void close() {
    try (kernels) {
      session.close();
    }
  }
}
