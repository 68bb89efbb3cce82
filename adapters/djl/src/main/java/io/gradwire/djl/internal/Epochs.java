package io.gradwire.djl.internal;

import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import java.util.Iterator;
import org.jspecify.annotations.Nullable;

/**
 * Finds the ends of epochs. {@code EasyTrain} validates before it tells its listeners of one, and
 * many loops never tell them, so the end of the training data counts first.
 */
public final class Epochs {
  private final Runnable end;
  private long activity;

  /** Whether a forward pass still waits for its step. */
  private boolean unstepped;

  /** A dataset that ran out before the step of its last batch. */
  private @Nullable Dataset due;

  /** The dataset that ended the last epoch, until a step or the listeners' news of it. */
  private @Nullable Dataset ended;

  /** Whether another dataset has been gone through since that one. */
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

  /** The listeners are being told of an epoch's end. */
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

  /** The same batches, at whose end an epoch ends if they were trained on. */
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
        // An empty shard is told from empty validation data by what came before it.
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
