package io.gradwire.training.internal.synchronous;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The strategy that makes every update together with the whole group: by one round of a gradient
 * reducer or of parameter servers, or by a sharded step.
 *
 * <p>A rank that has run out of batches keeps taking part in rounds with weight 0. The first round
 * in which all ranks do so ends the epoch, so no rank needs to know another's number of batches.
 *
 * <p>Any group call may first make this worker join, which replaces the model, step and epoch with
 * the group's. So no value read from the model before a call may be used after it.
 */
public final class SynchronousStrategy implements SyncStrategy {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousStrategy.class);

  private final WorkerContext worker;
  private final ModelState model;
  private final GradientSync gradientSync;

  private long syncedStep;
  private long syncedChecksum;

  /**
   * Takes over {@code gradientSync}, and makes the ranks' models equal, or fetches the state of a
   * running group if this worker is joining.
   */
  public SynchronousStrategy(WorkerContext worker, ModelState model, GradientSync gradientSync) {
    this.worker = worker;
    this.model = model;
    this.gradientSync = gradientSync;
    try {
      gradientSync.start();
      markSynced(model.checksum());
    } catch (RuntimeException | Error e) {
      gradientSync.close();
      throw e;
    }
  }

  private void markSynced(long checksum) {
    syncedStep = model.step();
    syncedChecksum = checksum;
  }

  @Override
  public void beginBatch() {
    model.beginBatch();
    worker.onServerStep();
  }

  /** A joiner goes straight to the group's next round, in which it joins. */
  @Override
  public boolean mayAccumulate() {
    return !gradientSync.isJoining();
  }

  @Override
  public void step(double examples) {
    model.finishStep(reduce(examples));
  }

  /** Applies the others' rounds until all ranks have arrived, and then compares the weights. */
  @Override
  public void sync(boolean endsEpoch) {
    int replacementsBefore = model.replacements();
    boolean joining = gradientSync.isJoining();
    while (true) {
      Round round;
      do {
        model.beginBatch();
        round = reduce(model.mergeAccumulated(0));
        model.apply(round);
      } while (ModelState.isStep(round));
      gradientSync.makeExact();
      UnaryOperator<CallSignature> addChecksum =
          call -> {
            markSynced(model.checksum());
            return model.addChecksum(call, syncedChecksum);
          };
      Map<Integer, byte[]> messages =
          gradientSync
              .barrier(
                  CallSignature.of("sync"), addChecksum, new byte[] {(byte) (endsEpoch ? 1 : 0)})
              .orElse(null);
      if (messages == null) {
        joining = true;
        continue;
      }
      // A worker that joined meanwhile may have arrived at an epoch end when it wanted a plain
      // sync, or the reverse.
      messages.remove(worker.rank());
      boolean othersEndEpoch =
          messages.values().stream().anyMatch(message -> message.length > 0 && message[0] != 0);
      if ((!joining && model.replacements() == replacementsBefore)
          || messages.isEmpty()
          || othersEndEpoch == endsEpoch) {
        return;
      }
      if (othersEndEpoch) {
        model.countEpoch(true);
        return;
      }
    }
  }

  private Round reduce(double examples) {
    if (examples > 0) {
      model.adapter().prepareGradient();
    }
    return gradientSync.reduce(examples);
  }

  @Override
  public Optional<Round> lastRound() {
    return model.lastRound();
  }

  @Override
  public void save(Path folder) {

    gradientSync.save(folder);
  }

  /**
   * This replica's checkpoint contents, for a pipeline that saves all its stages together. Not
   * available with sharded weights or parameter servers.
   */
  public CheckpointContents checkpointable() {

    model.adapter().refresh();
    return ((AllReduceGradientSync) gradientSync).checkpointable();
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    boolean found = gradientSync.load(folder, resumes);
    if (found) {
      markSynced(model.checksum());
    }
    return found;
  }

  /** Call it after loading a checkpoint through {@link #checkpointable}. */
  public void onRestored() {
    // The gradient has served as scratch, and a framework may add the next batch's to it.
    model.clearGradient();
    markSynced(model.checksum());
  }

  /**
   * Checks that all ranks close with the same weights. Unlike a sync, this does not wait for ranks
   * that still have batches: an exception may be leaving the try block that closes the replica, and
   * the others must not wait for this worker's shard.
   */
  private void requireEqualWeights() {
    CallSignature closing = SyncStrategy.closingCall(worker.settings());
    if (model.step() != syncedStep || model.batches() > 0 || !gradientSync.isExact()) {
      gradientSync.barrier(closing, UnaryOperator.identity(), new byte[0]);
      sync(false);
      return;
    }
    model.adapter().refresh();
    long checksum = model.checksum();
    if (checksum != syncedChecksum) {
      try {
        gradientSync.barrier(
            model.addChecksum(closing, checksum), UnaryOperator.identity(), new byte[0]);
      } catch (GradwireException e) {
        throw new MismatchException(
            String.format(
                Locale.ROOT,
                "the weights of rank %d changed outside the group's steps, and not alike on all"
                    + " ranks; pretrain, fit a part of the model or load weights only while no"
                    + " replica is attached (%s)",
                worker.rank(),
                e.getMessage()));
      }
    }
  }

  @Override
  public void syncOnClose() {
    try {
      if (gradientSync.shouldSyncOnClose()) {
        requireEqualWeights();
      }
    } catch (LeftOnMismatchException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          worker.rank());
    }
  }

  @Override
  public void close() {
    gradientSync.close();
  }
}
