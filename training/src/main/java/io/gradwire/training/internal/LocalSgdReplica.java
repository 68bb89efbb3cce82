package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.NonFiniteCounter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Optional;

/**
 * A replica under local updates: it runs its own optimizer on its own gradients, and periodically
 * exchanges the changes of its weights.
 */
final class LocalSgdReplica implements DefaultReplica {

  private final GroupCommunicator world;
  private final ModelAdapter adapter;
  private final ReplicaOptions options;
  private final Kernels kernels;
  private final GradientAccumulator accumulator;
  private final ModelState model;
  private final LocalSgd localSgd;
  private int nonFiniteStreak;
  private boolean closed;

  LocalSgdReplica(
      GroupCommunicator world, LocalSpec spec, ModelAdapter adapter, ReplicaOptions options) {
    this.world = world;
    this.adapter = adapter;
    this.options = options;
    kernels = world.settings().kernels().open();
    try {
      accumulator = new GradientAccumulator(kernels);
      model = new ModelState(adapter, options, kernels, accumulator::clear);
      model.setLineage(ClosedRunRegistry.of(world).lineageFor(model.id()));
      localSgd = new LocalSgd(world, "model", spec, adapter, model, accumulator);
    } catch (RuntimeException | Error e) {
      kernels.close();
      throw e;
    }
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
  }

  @Override
  public void onBatch(double examples) {
    GradientAccumulator.requireExamples(examples);
    requireOpen();
    localSgd.adoptGroupState();
    localSgd.workerWeights().requireUnmodified();
    model.beginLocalBatch();
    if (model.batches() + 1 < options.batchesPerRound()) {
      accumulator.add(adapter.gradient(), examples);
      model.countBatch();
      kernels.clear(adapter.gradient());
    } else {
      step(accumulator.drainInto(adapter.gradient(), examples), localSgd.isExchangeDue(), false);
    }
  }

  /**
   * Makes an optimizer step. Normally the framework applies the update. This method applies it if
   * an exchange needs it now, or if the framework is not in a batch.
   */
  private void step(double examples, boolean due, boolean outsideBatch) {
    boolean usable = model.isGradientWithin(Float.MAX_VALUE);
    nonFiniteStreak = usable ? 0 : nonFiniteStreak + 1;
    if (!usable) {
      model.skipStep();
      if (!due) {
        // Non-finite weights may be the cause. An exchange checks them itself.
        localSgd.workerWeights().revertIfNonFinite();
      }
    } else if (due || outsideBatch) {
      model.apply(ModelState.localRound(world.rank(), examples));
    } else {
      model.finishStep(ModelState.localRound(world.rank(), examples));
    }
    if (!usable || due || outsideBatch) {
      kernels.clear(adapter.gradient());
    }
    localSgd.onStep(examples, due);
    if (!outsideBatch) {
      // The framework calls its listeners next, and only then increments its step.
      adapter.setCounts(Math.max(0, model.step() - 1), model.frameworkEpoch());
    }
    if (nonFiniteStreak >= NonFiniteCounter.LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "the gradient of rank %d has held NaN or infinity %d times in a row; lower the"
                  + " learning rate, or check that rank's data",
              world.rank(),
              nonFiniteStreak));
    }
  }

  private void syncWithGroup(boolean endsEpoch) {
    requireOpen();
    localSgd.adoptGroupState();
    model.beginLocalBatch();
    double examples = accumulator.drainInto(adapter.gradient(), 0);
    if (examples > 0) {
      step(examples, false, true);
    }
    localSgd.sync(endsEpoch);
  }

  @Override
  public void endEpoch() {
    syncWithGroup(true);
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    syncWithGroup(false);
  }

  @Override
  public long step() {
    adoptGroupState();
    model.programEpochs().markGroupCountsRead();
    return model.step();
  }

  @Override
  public long epoch() {
    adoptGroupState();
    model.programEpochs().markGroupCountsRead();
    return model.epoch();
  }

  @Override
  public Optional<Duration> timeWaited() {
    return localSgd.timeWaited();
  }

  @Override
  public Compression compression() {
    return options.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return localSgd.lastRound();
  }

  private void adoptGroupState() {
    if (!closed) {
      localSgd.adoptGroupState();
    }
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    localSgd.save(folder, this::sync);
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    requireOpen();
    boolean found = localSgd.load(folder, resumes);
    // The gradient may have served as scratch, and a framework may add the next batch's to it.
    kernels.clear(adapter.gradient());
    return found;
  }

  /**
   * Training that bypasses the adapter would otherwise silently leave each rank with a different
   * model.
   */
  private void requireEqualWeights() {
    CallSignature closing =
        world.settings().isElastic()
            ? CallSignature.leavingOnMismatch("Replica.close")
            : CallSignature.of("Replica.close");
    try {
      world.gather(model.addChecksum(closing, localSgd.workerWeights().checksum()), new byte[0]);
    } catch (GradwireException | LeftOnMismatchException e) {
      throw new MismatchException(
          "the weights changed outside the group's steps, and not alike on all ranks; make such"
              + " changes only while no replica is attached ("
              + e.getMessage()
              + ")");
    }
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    try {
      if ((!localSgd.isSynced() || model.batches() > 0) && localSgd.areAllClosing()) {
        sync();
      } else if (world.isIntact()
          && !world.view().isJoining()
          && localSgd.workerWeights().isModified()) {
        requireEqualWeights();
      }
    } finally {
      closed = true;
      try {
        localSgd.close();
      } finally {
        ClosedRunRegistry.of(world).recordClose(model.id(), model.lineage(), model.step());
        kernels.close();
        adapter.release();
      }
    }
  }
}
