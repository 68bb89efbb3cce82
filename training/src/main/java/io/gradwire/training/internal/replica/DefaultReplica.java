package io.gradwire.training.internal.replica;

import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.file.Path;
import java.util.Optional;
import java.util.function.Function;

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
  private boolean closed;

  /** Opens a replica, and starts the strategy that the factory creates. */
  public DefaultReplica(
      WorkerContext worker,
      ModelAdapter adapter,
      ReplicaOptions options,
      Function<ModelState, SyncStrategy> strategyFactory) {
    closedRuns = ClosedRunRegistry.of(worker);
    progress = worker.newProgressReporter();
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
    if (model.batches() + 1 < model.options().batchesPerRound() && strategy.mayAccumulate()) {
      model.accumulateBatch(examples);
    } else {
      strategy.step(model.mergeAccumulated(examples));
    }
    progress.onBatch(examples, model.step(), model.epoch());
  }

  @Override
  public void endEpoch() {
    requireOpen();
    strategy.sync(true);
    model.countEpoch(false);
    progress.onPosition(model.step(), model.epoch());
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
