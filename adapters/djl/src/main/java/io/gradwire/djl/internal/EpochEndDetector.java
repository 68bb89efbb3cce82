package io.gradwire.djl.internal;

import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import java.util.Iterator;
import org.jspecify.annotations.Nullable;

/**
 * Detects the end of each epoch for {@code ReplicaTrainer}. {@code EasyTrain} validates before it
 * calls {@code onEpoch}, and many loops never call it. So an epoch ends when the training data runs
 * out, and {@code onEpoch} is only the fallback.
 */
public final class EpochEndDetector {
  private final Runnable onEpochEnd;
  private long eventCount;

  /** Whether there has been a forward pass since the last step. */
  private boolean stepPending;

  /** A dataset that ran out before its last batch was stepped. The epoch ends with that step. */
  private @Nullable Dataset exhaustedDataset;

  /** The dataset that ended the last epoch, or null after the next step or {@code onEpoch} call. */
  private @Nullable Dataset lastEpochDataset;

  /** Whether another dataset has been iterated without training since the last epoch ended. */
  private boolean validated;

  public EpochEndDetector(Runnable onEpochEnd) {
    this.onEpochEnd = onEpochEnd;
  }

  public void onForward() {
    eventCount++;
    stepPending = true;
  }

  public void onStep() {
    eventCount++;
    stepPending = false;
    lastEpochDataset = null;
    endEpochIfDue();
  }

  /**
   * Handles the listeners' {@code onEpoch}: ends the epoch, unless its dataset has already done so.
   */
  public void onEpochCallback() {
    if (exhaustedDataset != null || lastEpochDataset == null) {
      endEpoch(null);
    }
    lastEpochDataset = null;
  }

  private void endEpochIfDue() {
    if (exhaustedDataset != null) {
      endEpoch(exhaustedDataset);
    }
  }

  private void endEpoch(@Nullable Dataset dataset) {
    exhaustedDataset = null;
    stepPending = false;
    lastEpochDataset = dataset;
    validated = false;
    onEpochEnd.run();
  }

  /** Wraps the batches so that reaching their end ends the epoch, if they were trained on. */
  public Iterable<Batch> track(Dataset dataset, Iterable<Batch> batches) {
    return () -> {
      endEpochIfDue();
      return new TrackingIterator(dataset, batches.iterator());
    };
  }

  private final class TrackingIterator implements Iterator<Batch> {
    private final Dataset dataset;
    private final Iterator<Batch> batches;
    private final long eventCountAtStart = eventCount;
    private boolean empty = true;
    private boolean exhausted;

    TrackingIterator(Dataset dataset, Iterator<Batch> batches) {
      this.dataset = dataset;
      this.batches = batches;
    }

    @Override
    public boolean hasNext() {
      boolean more = batches.hasNext();
      if (!more && !exhausted) {
        exhausted = true;
        // An empty dataset is an empty training shard, unless it comes where validation would:
        // directly after another dataset has ended an epoch.
        boolean isTrainingData =
            lastEpochDataset == null || lastEpochDataset.equals(dataset) || validated;
        if (empty ? isTrainingData : eventCount != eventCountAtStart) {
          exhaustedDataset = dataset;
          if (!stepPending) {
            endEpochIfDue();
          }
        } else {
          validated = true;
        }
      }
      return more;
    }

    @Override
    public Batch next() {
      empty = false;
      return batches.next();
    }
  }
}
