package io.gradwire.training.internal.modelstate;

/**
 * Counts the epochs that the program's own loop has run, which fall behind the group's when a
 * worker joins after the first epoch. Only the training thread changes it, and any thread may read
 * it.
 */
public final class ProgramEpochCounter {
  private volatile long count;
  private volatile boolean readsGroupCounts;

  ProgramEpochCounter(long count) {
    this.count = count;
  }

  @SuppressWarnings("NonAtomicVolatileUpdate") // One thread writes.
  void increment() {
    count++;
  }

  /**
   * Records that the program has read the group's step or epoch, so its loop may be following
   * those.
   */
  public void markGroupCountsRead() {
    readsGroupCounts = true;
  }

  /**
   * Whether the program's loop is behind the group's epoch, and has never read the group's
   * counters.
   */
  public boolean isBehind(long groupEpoch) {
    return !readsGroupCounts && count < groupEpoch;
  }
}
