package io.gradwire.training.internal.replica;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.data.FixedShard;
import io.gradwire.training.internal.data.SamplePlan;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The one implementation of {@link Replica} for a model that is not split into stages. It
 * accumulates batches, counts epochs and owns the model's state. Its {@link SyncStrategy} makes the
 * steps together with the other workers.
 */
public final class DefaultReplica implements ReplicaDriver {
  private final ClosedRunRegistry closedRuns;
  private final ModelState model;
  private final SyncStrategy strategy;
  private final TrainingMeter.ModelReporter progress;
  private final WorkerSettings settings;
  private final MissingShardMonitor shardMonitor;
  private @Nullable AssignedBatches assignment;
  private boolean closed;

  /** Opens a replica, and starts the strategy that the factory creates. */
  public DefaultReplica(
      WorkerContext worker,
      ModelAdapter adapter,
      ReplicaOptions options,
      Function<ModelState, SyncStrategy> strategyFactory) {
    closedRuns = ClosedRunRegistry.of(worker);
    progress = worker.newProgressReporter();
    settings = worker.settings();
    shardMonitor = new MissingShardMonitor(settings.size());
    model = new ModelState(worker, adapter, options);
    try {
      model.setLineage(closedRuns.lineageFor(model.id()));
      strategy = strategyFactory.apply(model);
    } catch (RuntimeException | Error e) {
      model.close();
      throw e;
    }
    try {
      strategy.start();
      strategy.onModelLoaded();
      progress.onPosition(model.step(), model.epoch());
    } catch (RuntimeException | Error e) {
      try (model;
          strategy) {
        throw e;
      }
    }
  }

  public SyncStrategy strategy() {
    return strategy;
  }

  public TrainingMeter.ModelReporter progress() {
    return progress;
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
  }

  @Override
  public void onBatch(double examples) {
    requireOpen();
    if (!(examples > 0 && Double.isFinite(examples))) {
      throw new IllegalArgumentException(
          "a batch has " + examples + " examples; it needs a positive number");
    }
    strategy.beginBatch();
    if (assignment != null) {
      assignment.onBatchTrained();
    }
    if (model.batches() + 1 < model.options().batchesPerRound() && strategy.mayAccumulate()) {
      model.accumulateBatch(examples);
    } else {
      strategy.step(model.mergeAccumulated(examples));
      if (settings.isElastic() && strategy.hasGroupRounds() && !model.samples().isShared()) {
        strategy.lastRound().ifPresent(round -> shardMonitor.onRound(round, model.step()));
      }
    }
    progress.onBatch(examples, model.step(), model.epoch());
  }

  @Override
  public List<Integer> missingShards() {
    return model.samples().isShared() ? List.of() : shardMonitor.missing();
  }

  @Override
  public AssignedBatches assignData(long size, int batchSize, long seed) {
    SamplePlan plan = plan(size, batchSize, seed);
    if (settings.serverSettings().hasServers()) {
      model.samples().keepShards(plan, true);
      return assignShard(
          this,
          plan,
          false,
          () -> false,
          () -> {
            strategy.sync(true);
            countAssignedEpoch();
          });
    }
    if (strategy instanceof ReducerStrategy reducing) {
      reducing.awaitExchange();
    }
    model.samples().share(plan, model.epoch());
    assignment =
        new AssignedBatches(
            this, model, plan, new SharedBatchSource(model, strategy, this::countAssignedEpoch));
    return assignment;
  }

  /**
   * Like {@link #assignData}, for a stage of a pipeline. Its replica keeps its samples, and the
   * step alone decides each batch.
   *
   * @param endsEarly whether to hand out no more batches before {@code endEpoch}
   * @param endEpoch ends an epoch on all stages
   */
  public AssignedBatches assignStageData(
      Replica pipeline,
      long size,
      int batchSize,
      long seed,
      BooleanSupplier endsEarly,
      Runnable endEpoch) {
    SamplePlan plan = plan(size, batchSize, seed);
    model.samples().keepShards(plan, false);
    return assignShard(
        pipeline,
        plan,
        true,
        endsEarly,
        () -> {
          requireNonNull(assignment).setEpochStarted(true);
          endEpoch.run();
        });
  }

  private AssignedBatches assignShard(
      Replica owner,
      SamplePlan plan,
      boolean followsSteps,
      BooleanSupplier endsEarly,
      Runnable endEpoch) {
    FixedShard shard = new FixedShard(plan, model.samples().rank(), settings.size());
    assignment =
        new AssignedBatches(
            owner,
            model,
            plan,
            new FixedBatchSource(model, shard, followsSteps, endsEarly, endEpoch));
    return assignment;
  }

  private void countAssignedEpoch() {
    model.countEpoch(true);
    progress.onPosition(model.step(), model.epoch());
  }

  private SamplePlan plan(long size, int batchSize, long seed) {
    requireOpen();
    if (assignment != null) {
      throw new IllegalStateException(
          "the replica has its data already; use that assignment in every epoch, or attach the"
              + " model again for another data set");
    }
    if (size < settings.size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the data set has %d samples for %d workers; give the size of the whole data set",
              size,
              settings.size()));
    }
    long batches = (long) model.options().batchesPerRound() * strategy.stepsPerRound();
    int roundsAhead = strategy.timeWaited().isPresent() ? 2 : 1;
    return new SamplePlan(
        size, batchSize, seed, (int) Math.min(Integer.MAX_VALUE, batches), roundsAhead);
  }

  @Override
  public void endEpoch() {
    requireOpen();
    if (assignment != null && !assignment.isEpochStarted()) {
      model.uncountFrameworkEpoch();
      return;
    }
    strategy.sync(true);
    if (strategy.takeUndoneEpoch()) {
      model.uncountFrameworkEpoch();
    } else {
      model.countEpoch(false);
    }
    progress.onPosition(model.step(), model.epoch());
    if (assignment != null) {
      assignment.setEpochStarted(false);
    }
  }

  @Override
  public void sync() {
    requireOpen();
    strategy.sync(false);
  }

  @Override
  public long step() {
    beforeCountsAreRead();
    return model.step();
  }

  @Override
  public long epoch() {
    beforeCountsAreRead();
    return model.epoch();
  }

  private void beforeCountsAreRead() {
    if (!closed) {
      strategy.adoptGroupState();
    }
    model.markCountsRead();
  }

  @Override
  public Compression compression() {
    return model.options().compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return strategy.lastRound();
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    strategy.save(folder);
  }

  @Override
  public boolean resume(Path folder) {
    return load(folder, true);
  }

  @Override
  public void restore(Path folder) {
    if (!load(folder, false)) {
      throw new CheckpointException(
          folder
              + " holds no checkpoint on any rank; give the folder that save() wrote to, or call"
              + " resume() to start afresh without one");
    }
  }

  private boolean load(Path folder, boolean resumes) {
    requireOpen();
    model.adapter().refresh();
    boolean found = strategy.load(folder, resumes);
    if (found) {
      onRestored();
    }
    return found;
  }

  /** Lets a pipeline keep its stages at one step. All replicas of the stage must call it. */
  public void setStep(long step) {
    model.setStep(step);
  }

  /** Called after a checkpoint has been loaded into the model, here or by a pipeline. */
  public void onRestored() {
    // The gradient has served as scratch, and a framework may add the next batch's to it.
    model.clearGradient();
    strategy.onModelLoaded();
    progress.onPosition(model.step(), model.epoch());
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    try (model;
        strategy) {
      strategy.syncOnClose();
    } finally {
      closed = true;
      progress.close();
      closedRuns.recordClose(model.id(), model.lineage(), model.step());
      model.adapter().release();
    }
  }
}
