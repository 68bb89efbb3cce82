package io.gradwire.training.internal;

/**
 * The epochs that the program itself has run, which fall behind the group's when a worker joins
 * after the first. Only the training thread changes it, and any thread may ask.
 */
final class OwnEpochs {
  private volatile long count;
  private volatile boolean readsGroupCounts;

  OwnEpochs(long count) {
    this.count = count;
  }

  @SuppressWarnings("NonAtomicVolatileUpdate") // One thread writes.
  void increment() {
    count++;
  }

  /** The program has asked for the group's step or epoch, so its loop may go by those. */
  void groupCountsRead() {
    readsGroupCounts = true;
  }

  /** Whether the program's loop can only go by a count that is behind the group's. */
  boolean isBehind(long groupEpoch) {
    return !readsGroupCounts && count < groupEpoch;
  }
}
