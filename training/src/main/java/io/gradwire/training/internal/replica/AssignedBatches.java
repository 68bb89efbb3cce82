package io.gradwire.training.internal.replica;

import io.gradwire.Round;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.data.SamplePlan;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy.IdleOutcome;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.NoSuchElementException;
import org.jspecify.annotations.Nullable;

/**
 * Implements {@link DataAssignment}: it takes batches from a {@link BatchSource}, keeps a worker
 * that has none in the group's rounds, and saves checkpoints between batches.
 */
public final class AssignedBatches implements DataAssignment {

  /** Where a worker's batches come from. */
  interface BatchSource {
    /** The next batch, or none if this worker must {@link #idle} first. */
    long[] take(long epoch);

    /** Called when the batch that was taken last has been trained on. */
    void onBatchTrained();

    /** Whether the step alone decides the batch, so that a pipeline may skip one. */
    default boolean followsSteps() {
      return false;
    }

    /** Takes part in the group without a batch. It counts the epoch if that ends. */
    IdleOutcome idle();
  }

  /** Runs on the training thread before each batch, and may throw to end the training. */
  public interface BatchGuard {
    /** {@code followed} says that this worker has just followed another into a sync. */
    void beforeBatch(boolean followed);
  }

  private final Replica replica;
  private final ModelState model;
  private final SamplePlan plan;
  private final BatchSource source;
  private BatchGuard guard = followed -> {};
  private @Nullable Path folder;
  private long saveEvery;

  // The model when a save was last considered.
  private long lastStep;
  private int lastReplacements;

  /** Whether a batch has been taken and not trained on. */
  private boolean pending;

  private boolean epochStarted;

  AssignedBatches(Replica replica, ModelState model, SamplePlan plan, BatchSource source) {
    this.replica = replica;
    this.model = model;
    this.plan = plan;
    this.source = source;
  }

  /**
   * Saves whenever the step passes a multiple of {@code steps}, and whenever another worker has
   * made this one sync in the middle of an epoch, as one does that saves or leaves.
   */
  public void saveEvery(long steps, Path to) {
    saveEvery = steps;
    folder = to;
  }

  public void setGuard(BatchGuard next) {
    guard = next;
  }

  @Override
  public long size() {
    return plan.size();
  }

  @Override
  public int batchSize() {
    return plan.batchSize();
  }

  /** Whether the group has trained on all samples of an epoch that it has yet to count. */
  public boolean isEpochTrained() {
    return model.samples().isEpochTrained();
  }

  void onBatchTrained() {
    if (pending) {
      source.onBatchTrained();
    }
    pending = false;
    epochStarted = true;
  }

  /** Whether there is an epoch to end, which there is not if the batches have just ended one. */
  boolean isEpochStarted() {
    return epochStarted;
  }

  void setEpochStarted(boolean started) {
    epochStarted = started;
  }

  @Override
  public Iterator<long[]> iterator() {
    return new Pass(Long.MAX_VALUE, true);
  }

  @Override
  public Iterable<long[]> untilStep(long step) {
    return () -> new Pass(step, false);
  }

  private void markConsidered() {
    lastStep = replica.step();
    lastReplacements = model.replacements();
  }

  /** A step that jumps because this worker joins does not count. */
  private void saveIfDue(boolean othersSave) {
    Path to = folder;
    if (to != null
        && (othersSave
            || (replica.step() / saveEvery > lastStep / saveEvery
                && model.replacements() == lastReplacements
                && !hasJustJoined()))) {
      replica.save(to);
    }
    markConsidered();
  }

  private boolean hasJustJoined() {
    return replica
        .lastRound()
        .filter(round -> round.leftOut().get(model.samples().rank()) == Round.Reason.STALE)
        .isPresent();
  }

  private final class Pass implements Iterator<long[]> {
    private final long stepLimit;
    private final boolean endsWithEpoch;
    private long[] next = new long[0];
    private boolean ended;

    Pass(long stepLimit, boolean endsWithEpoch) {
      this.stepLimit = stepLimit;
      this.endsWithEpoch = endsWithEpoch;

      pending = false;
      markConsidered();
    }

    @Override
    public boolean hasNext() {
      if (next.length == 0 && !ended) {
        if (pending) {
          throw new IllegalStateException(
              "the last batch has not been trained on, and the next one depends on that step; turn"
                  + " off prefetching, and accumulate with ReplicaOptions.batchesPerRound");
        }
        advance();
      }
      return !ended;
    }

    private void advance() {
      IdleOutcome outcome = IdleOutcome.ROUND;
      while (replica.step() < stepLimit) {
        boolean followed = outcome == IdleOutcome.SYNC || outcome == IdleOutcome.SAVE;
        if (outcome == IdleOutcome.EPOCH_END) {
          markConsidered();
        } else {
          saveIfDue(followed);
        }
        if (replica.step() >= stepLimit) {
          // Under local updates, a save takes over the highest step of any worker.
          outcome = IdleOutcome.SAVE;
          break;
        }
        guard.beforeBatch(followed);
        // Reading the epoch tells a pipeline that its program is not behind.
        next = source.take(replica.epoch());
        if (next.length > 0) {
          return;
        }
        outcome = source.idle();
        if (outcome == IdleOutcome.EPOCH_END) {
          epochStarted = false;
          if (endsWithEpoch) {
            ended = true;
            return;
          }
        }
      }
      ended = true;
      if (outcome == IdleOutcome.ROUND || outcome == IdleOutcome.SAVE) {
        replica.sync();
      }
    }

    @Override
    public long[] next() {
      if (!hasNext()) {
        throw new NoSuchElementException("the batches have run out; start another pass");
      }
      long[] batch = next;
      next = new long[0];
      pending = !source.followsSteps();
      return batch;
    }
  }
}
