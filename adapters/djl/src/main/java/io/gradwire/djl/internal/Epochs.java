package io.gradwire.djl.internal;

import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import java.util.Iterator;
import org.jspecify.annotations.Nullable;

/** Detects the end of each epoch for {@code ReplicaTrainer}. {@code EasyTrain} validates before it calls {@code onEpoch}, and many loops never call it. So an epoch ends when the training data runs out, and {@code onEpoch} is only the fallback. */
public final class Epochs {
  private final Runnable end;
  private long activity;

  /** Whether there has been a forward pass since the last step. */
  private boolean unstepped;

  /** A dataset that ran out before its last batch was stepped. The epoch ends with that step. */
  private @Nullable Dataset due;

  /** The dataset that ended the last epoch, or null after the next step or {@code onEpoch} call. */
  private @Nullable Dataset ended;

  /** Whether another dataset has been iterated without training since the last epoch ended. */
  private boolean validated;

  public Epochs(Runnable end) {
    this.end = end;
  }

  public void forwarded() {
    activity++;
    unstepped = true;
  }

  public void stepped() {
    activity++;
    unstepped = false;
    ended = null;
    endIfDue();
  }

  /** Handles the listeners' {@code onEpoch}: ends the epoch, unless its dataset has already done so. */
  public void announced() {
    if (due != null || ended == null) {
      endWith(null);
    }
    ended = null;
  }

  private void endIfDue() {
    if (due != null) {
      endWith(due);
    }
  }

  private void endWith(@Nullable Dataset dataset) {
    due = null;
    unstepped = false;
    ended = dataset;
    validated = false;
    end.run();
  }

  /** Wraps the batches so that reaching their end ends the epoch, if they were trained on. */
  public Iterable<Batch> watch(Dataset dataset, Iterable<Batch> batches) {
    return () -> {
      endIfDue();
      return new Pass(dataset, batches.iterator());
    };
  }

  private final class Pass implements Iterator<Batch> {
    private final Dataset dataset;
    private final Iterator<Batch> batches;
    private final long activityBefore = activity;
    private boolean empty = true;
    private boolean over;

    Pass(Dataset dataset, Iterator<Batch> batches) {
      this.dataset = dataset;
      this.batches = batches;
    }

    @Override
    public boolean hasNext() {
      boolean more = batches.hasNext();
      if (!more && !over) {
        over = true;
        // An empty dataset is an empty training shard, unless it comes where validation would:
        // directly after another dataset has ended an epoch.
        boolean shard = ended == null || ended.equals(dataset) || validated;
        if (empty ? shard : activity != activityBefore) {
          due = dataset;
          if (!unstepped) {
            endIfDue();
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
