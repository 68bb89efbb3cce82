package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.ElasticModelLifecycle;
import io.gradwire.training.internal.replica.SyncStrategy.IdleOutcome;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One worker's side of local updates. Its owner reports each step of the worker's own optimizer,
 * and it periodically exchanges the changes of the weights with the group.
 *
 * <p>At most one exchange runs in the background, and the next one waits for it, so the results
 * never depend on timing. A rank that has run out of steps keeps taking part in rounds with weight
 * 0 until all ranks have run out. This class decides when things happen; {@link LocalProgress} and
 * {@link OuterOptimizer} have the arithmetic.
 */
class LocalSgd implements AutoCloseable {

  private static final Logger LOG = LoggerFactory.getLogger(LocalSgd.class);

  /** A frame holds the progress of many steps, so one small batch must not lower its weight. */
  private static final int STEPS_IN_MEAN_BATCH = 32;

  final GroupCommunicator world;
  final ModelState model;
  final LocalSgdWorkerWeights workerWeights;
  private final LocalSgdSpec spec;
  private final LocalSgdBackgroundExchange background;
  private final Kernels kernels;
  private final GroupGradientReducer reducer;
  private final OuterOptimizer outerOptimizer;
  private final LocalProgress progress;
  private final LocalSgdJoinerState state;
  private final LocalSgdFlush flush;
  private final LocalSgdBarrier barrier;
  private final CheckpointContents contents;
  private final ElasticModelLifecycle lifecycle;

  private long stepsSinceExchange;

  /** How many of those had no batch. */
  private long emptySteps;

  private long stepsSinceSync;
  private boolean driftReported;

  /** A running mean of the steps' examples since the last sync. */
  private double meanBatch = 1;

  /** Whether the worker's weights equal the shared weights, and the other workers know that. */
  private boolean synced = true;

  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is
   * joining.
   */
  LocalSgd(GroupCommunicator world, String name, LocalSgdSettings settings, ModelState model) {
    this.world = world;
    spec = settings.spec();
    this.model = model;
    background = new LocalSgdBackgroundExchange(world);
    ModelAdapter adapter = model.adapter();
    LocalSgdParts parts = new LocalSgdParts(spec, adapter.layout());
    reducer = world.reducer(name, parts.layout(), spec.deltaCodec());
    kernels = world.settings().kernels().open();
    try {
      outerOptimizer =
          new OuterOptimizer(
              settings, parts, reducer.withState(ReducerState::codec), kernels, adapter.weights());
      progress = new LocalProgress(spec, outerOptimizer);
      // The training thread checks its weights during a round, so it cannot use the round's
      // kernels.
      workerWeights =
          new LocalSgdWorkerWeights(world.rank(), adapter, model.kernels(), parts, progress);
      LocalSgdModelAccess localModel =
          new LocalSgdModelAccess(
              model, workerWeights, () -> stepsSinceExchange, world.settings().isElastic());
      state = new LocalSgdJoinerState(outerOptimizer, model.describeStructure(), localModel);
      flush =
          new LocalSgdFlush(world, reducer, outerOptimizer, workerWeights, this::adoptGroupState);
      barrier = new LocalSgdBarrier(world, model, workerWeights, state, this::adoptGroupState);
      contents = new LocalSgdCheckpoint(world, reducer, outerOptimizer, model);
      lifecycle = new ElasticModelLifecycle(world, reducer, model, contents, this::adoptGroupState);
      if (lifecycle.start(state)) {
        outerOptimizer.startFrom(workerWeights.read());
        workerWeights.start();
      }
      markSynced();
      if (world.view().isLeader()) {
        LOG.info("{}", settings.describe());
      }
    } catch (RuntimeException | Error e) {
      try (kernels;
          reducer) {
        throw e;
      }
    }
  }

  public Optional<Round> lastRound() {
    return background.lastRound();
  }

  public Optional<Duration> timeWaited() {
    return spec.overlap() ? Optional.of(background.timeWaited()) : Optional.empty();
  }

  public int stepsPerRound() {
    return spec.every();
  }

  /** Whether the next step is followed by an exchange. */
  boolean isExchangeDue() {
    return stepsSinceExchange + 1 >= spec.every() || world.view().isJoining();
  }

  /**
   * Adopts the group's weights, step and epoch if this worker has caught up with the group, as a
   * joiner, since the last call.
   */
  public void adoptGroupState() {
    LocalSgdJoinerState.CatchUp catchUp = state.takeCatchUp();
    if (catchUp != null) {
      LocalSgdJoinerState.Position to = catchUp.position();
      long laterSteps = catchUp.inBackground() ? stepsSinceExchange : 0;
      model.setCounts(to.step() + laterSteps, to.epoch(), to.modelEpoch());
      model.hyperparameterTracker().adopt(to.hyperparameters());
      stepsSinceExchange = to.stepsSinceExchange() + laterSteps;
      barrier.onJoined();
      progress.discard();
      adoptSharedWeights();
    }
  }

  private void adoptSharedWeights() {
    workerWeights.adoptShared();
    stepsSinceSync = 0;
  }

  private void markSynced() {
    synced = true;
    workerWeights.watchForChanges();
  }

  /**
   * Counts an optimizer step, and starts an exchange if one is due. In that case the weights must
   * already include the step.
   */
  void onStep(double stepExamples, boolean due) {
    WorkerContext.of(world).onServerStep();
    emptySteps = stepsSinceExchange == 0 ? 0 : emptySteps;
    stepsSinceExchange++;
    stepsSinceSync++;
    meanBatch =
        stepsSinceSync == 1
            ? stepExamples
            : meanBatch
                + (stepExamples - meanBatch)
                    / Math.min(stepsSinceSync, Math.max(STEPS_IN_MEAN_BATCH, spec.every()));

    synced = false;
    workerWeights.onStep(stepExamples);
    if (due) {
      awaitAndAdopt();
      exchange(mayOverlap());
    }
  }

  /** Counts a step that this worker has left to the others, so that all exchange together. */
  void onStepWithoutBatch(boolean due) {
    emptySteps = stepsSinceExchange == 0 ? 1 : emptySteps + 1;
    stepsSinceExchange++;
    synced = false;
    if (due) {
      awaitAndAdopt();
      exchange(mayOverlap());
    }
  }

  /** Waits for the background exchange, if there is one, and rethrows its failure. */
  public void awaitExchange() {
    background.await();
  }

  private void awaitAndAdopt() {
    background.await();
    adoptGroupState();
    model.samples().refresh();
  }

  private boolean mayOverlap() {
    if (progress.hasDrifted() && !driftReported) {
      LOG.warn(
          "The workers' data differs, so rank {} now sends {} of the weights in each step, and"
              + " waits for the exchange. Mix the data across the workers, or set drift=off to keep"
              + " the speed at a risk to accuracy",
          world.rank(),
          Math.max(spec.density(), spec.number("drift")));
    }
    driftReported = progress.hasDrifted();
    return spec.overlap() && !progress.hasDrifted();
  }

  private void exchange(boolean overlaps) {
    // Weight each rank by its mean batch size. A rank with fewer steps already has a smaller
    // change.
    double weight = emptySteps == stepsSinceExchange ? 0 : meanBatch;
    if (!workerWeights.prepareExchange(model.step())) {
      reducer.markNotFinite();
    }
    stepsSinceExchange = 0;
    model.samples().beginRound();
    boolean joining = world.view().isJoining();
    // A round that admits a joiner copies all of the communicator's models, so none of them may be
    // training meanwhile.
    boolean mayCopyOtherModels = world.settings().isElastic() && reducer.sharedModelCount() > 1;
    if (overlaps && !joining && !mayCopyOtherModels && state.tryBeginBackgroundRound()) {
      background.start(() -> runRound(weight), state::endBackgroundRound);
      return;
    }
    long startNs = System.nanoTime();
    Round round = runRound(weight);
    background.countWait(System.nanoTime() - startNs);
    adoptGroupState();
    model.samples().refresh();
    if (overlaps && !joining) {
      // The round ran in the foreground only because of joiners.
      background.reportLater(round);
    } else {
      background.report(round);
      workerWeights.followShared();
    }
  }

  private Round runRound(double weight) {
    Round round =
        reducer.reduce(
            outerOptimizer.change,
            weight,
            call -> model.samples().addPlan(state.addPeriodicChecksum(call, reducer.steps())));
    outerOptimizer.apply(round);
    barrier.onRoundFinished(round);
    return round;
  }

  /**
   * Exchanges the remaining progress, applies the others' rounds until all ranks have arrived, and
   * adopts the shared weights.
   */
  public void sync(boolean endsEpoch) {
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
    if ((stepsSinceExchange > 0 && !spec.keepsUnsentProgress())
        || model.samples().hasUnsentSamples()) {
      exchange(false);
    }
    boolean othersStepped = false;
    for (Round round = runEmptyRound(); ModelState.isStep(round); round = runEmptyRound()) {
      barrier.onOthersStepped();
      background.report(round);
      othersStepped = true;
    }
    return finishSync(endsEpoch, false, othersStepped);
  }

  private Round runEmptyRound() {
    model.samples().beginRound();
    return runRound(0);
  }

  /** See {@code SyncStrategy.idle}. */
  IdleOutcome idle() {
    workerWeights.requireUnmodified();
    awaitAndAdopt();
    if (model.samples().hasBatch()) {
      return IdleOutcome.ROUND;
    }
    synced = false;
    if (model.samples().hasUnsentSamples()
        || (stepsSinceExchange > 0 && !spec.keepsUnsentProgress())) {
      exchange(false);
      return IdleOutcome.ROUND;
    }
    barrier.begin();
    Round round = runEmptyRound();
    if (ModelState.isStep(round)) {
      awaitAndAdopt();
      background.report(round);
      workerWeights.revertIfNonFinite();
      workerWeights.followShared();
      return IdleOutcome.ROUND;
    }
    boolean endsEpoch = finishSync(false, true, false);
    markSynced();
    return endsEpoch ? IdleOutcome.EPOCH_END : barrier.outcomeForFollower();
  }

  /** The part of a sync after the round in which no worker had a step. */
  private boolean finishSync(boolean endsEpoch, boolean follows, boolean othersStepped) {
    awaitAndAdopt();
    if (spec.keepsUnsentProgress()) {
      flush.run(othersStepped).ifPresent(background::report);
    }
    boolean groupEndsEpoch = barrier.await(endsEpoch, follows);
    stepsSinceExchange = 0;
    progress.settleLead();
    adoptSharedWeights();
    return groupEndsEpoch;
  }

  /**
   * Saves a checkpoint, after a sync unless the weights are already synced. A worker that is
   * joining saves nothing.
   */
  public void save(Path folder) {
    if (world.view().isJoining()) {
      LOG.warn(
          "Not saving to {}, since rank {} has yet to join or rejoin the group",
          folder,
          world.rank());
      return;
    }
    if (isSynced()) {
      workerWeights.requireUnmodified();
      workerWeights.watchForChanges();
    } else {
      barrier.syncForSave(() -> sync(false));
    }
    lifecycle.save(folder);
  }

  boolean isSynced() {
    return synced && model.batches() == 0;
  }

  public boolean load(Path folder, boolean resumes) {
    awaitAndAdopt();
    return lifecycle.load(folder, resumes, this::onCheckpointLoaded);
  }

  public void onCheckpointLoaded() {
    stepsSinceExchange = 0;
    progress.forgetLead();
    adoptSharedWeights();
    markSynced();
  }

  /** This replica's checkpoint. The weights must be synced before it is written. */
  public CheckpointContents checkpointContents() {
    model.adapter().refresh();
    return contents;
  }

  /**
   * The lifecycle closes first, since it waits for a background exchange, which uses the kernels.
   */
  @Override
  public void close() {
    try (kernels) {
      lifecycle.close();
    }
  }
}
