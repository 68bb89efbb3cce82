package io.gradwire.training.internal.synchronous;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The strategy that makes every update together with the whole group: by one round of a gradient
 * reducer or of parameter servers, or by a sharded step. Each of those is a subclass.
 *
 * <p>A rank that has run out of batches keeps taking part in rounds with weight 0. The first round
 * in which all ranks do so ends the epoch, so no rank needs to know another's number of batches.
 *
 * <p>Any group call may first make this worker join, which replaces the model, step and epoch with
 * the group's. So no value read from the model before a call may be used after it.
 */
public abstract class SynchronousStrategy implements SyncStrategy {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousStrategy.class);

  // What a worker asks for at the barrier of a sync.
  private static final byte SYNCS = 0;
  private static final byte ENDS_EPOCH = 1;
  private static final byte FOLLOWS = 2;

  private final WorkerContext worker;
  protected final ModelState model;

  private long syncedStep;
  private long syncedChecksum;

  protected SynchronousStrategy(WorkerContext worker, ModelState model) {
    this.worker = worker;
    this.model = model;
  }

  /**
   * Takes part in one round. The model's gradient then holds what {@link ModelState#finishStep}
   * needs.
   */
  protected abstract Round reduce(double examples);

  /** Whether this worker's next call is its first in a running group. */
  protected abstract boolean isJoining();

  /**
   * All-gathers a message from each member, by rank, after checking that all agree on the call and
   * on what {@code extraFacts} adds to it. Returns empty if the group has dropped this worker.
   */
  protected abstract Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message);

  /** Whether closing the replica should still involve the other ranks. */
  protected abstract boolean shouldSyncOnClose();

  /** Whether the model's weights are exact, rather than rounded by a codec. */
  protected boolean isExact() {
    return true;
  }

  /** Makes the model's weights exact. All ranks call it between the same two rounds. */
  protected void makeExact() {}

  @Override
  public void onModelLoaded() {
    markSynced(model.checksum());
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
    return !isJoining();
  }

  @Override
  public void step(double examples) {
    model.finishStep(prepareAndReduce(examples));
  }

  /** Applies the others' rounds until all ranks have arrived, and then compares the weights. */
  @Override
  public void sync(boolean endsEpoch) {
    int replacementsBefore = model.replacements();
    boolean joining = isJoining();
    while (true) {
      boolean stepped;
      do {
        stepped = applyNextRound();
      } while (stepped);
      Map<Integer, byte[]> messages = compareWeights(endsEpoch ? ENDS_EPOCH : SYNCS).orElse(null);
      if (messages == null) {
        joining = true;
        continue;
      }
      // A worker that joined meanwhile may have arrived at an epoch end when it wanted a plain
      // sync, or the reverse.
      messages.remove(worker.rank());
      messages.values().removeIf(message -> asksFor(FOLLOWS, message));
      boolean othersEndEpoch =
          messages.values().stream().anyMatch(message -> asksFor(ENDS_EPOCH, message));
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

  @Override
  public IdleOutcome idle() {
    if (applyNextRound()) {
      return IdleOutcome.ROUND;
    }
    Collection<byte[]> wishes = compareWeights(FOLLOWS).map(Map::values).orElse(List.of());
    if (wishes.stream().anyMatch(message -> asksFor(SYNCS, message))) {
      return IdleOutcome.SYNC;
    }
    return model.samples().isEpochTrained()
            || wishes.stream().anyMatch(message -> asksFor(ENDS_EPOCH, message))
        ? IdleOutcome.EPOCH_END
        : IdleOutcome.ROUND;
  }

  private static boolean asksFor(byte wish, byte[] message) {
    return message.length > 0 && message[0] == wish;
  }

  /** Returns false if no rank had a batch. */
  private boolean applyNextRound() {
    model.beginBatch();
    Round round = prepareAndReduce(model.mergeAccumulated(0));
    model.apply(round);
    return ModelState.isStep(round);
  }

  private Optional<SortedMap<Integer, byte[]>> compareWeights(byte wish) {
    makeExact();
    UnaryOperator<CallSignature> addChecksum =
        call -> {
          markSynced(model.checksum());
          return model.addChecksum(call, syncedChecksum);
        };
    return barrier(CallSignature.of("sync"), addChecksum, new byte[] {wish});
  }

  private Round prepareAndReduce(double examples) {
    if (examples > 0) {
      model.adapter().prepareGradient();
    }
    model.samples().beginRound();
    Round round = reduce(examples);
    model.samples().endRound(round);
    return round;
  }

  @Override
  public Optional<Round> lastRound() {
    return model.lastRound();
  }

  /**
   * Checks that all ranks close with the same weights. Unlike a sync, this does not wait for ranks
   * that still have batches: an exception may be leaving the try block that closes the replica, and
   * the others must not wait for this worker's shard.
   */
  private void requireEqualWeights() {
    CallSignature closing = SyncStrategy.closingCall(worker.settings());
    if (model.step() != syncedStep || model.batches() > 0 || !isExact()) {
      barrier(closing, UnaryOperator.identity(), new byte[0]);
      sync(false);
      return;
    }
    model.adapter().refresh();
    long checksum = model.checksum();
    if (checksum != syncedChecksum) {
      try {
        barrier(model.addChecksum(closing, checksum), UnaryOperator.identity(), new byte[0]);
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
      if (shouldSyncOnClose()) {
        requireEqualWeights();
      }
    } catch (LeftOnMismatchException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          worker.rank());
    }
  }
}
