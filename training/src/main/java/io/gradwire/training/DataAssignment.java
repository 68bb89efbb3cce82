package io.gradwire.training;

import java.util.Iterator;

/**
 * The batches that one worker trains on, as indexes into a data set that every worker can read. Get
 * it from {@link Replica#assignData}, and use it from the training thread. Do not implement it;
 * later versions add methods.
 *
 * <pre>{@code
 * DataAssignment data = replica.assignData(samples.size(), 64, 1);
 * while (replica.epoch() < epochs) {
 *   for (long[] batch : data) {
 *     trainOn(samples, batch);
 *   }
 * }
 * }</pre>
 *
 * <p>Train on each batch before you ask for the next. Asking may wait for the group, and then
 * applies the others' steps to the model.
 */
public interface DataAssignment extends Iterable<long[]> {

  /** The number of samples in the data set. */
  long size();

  /** The samples in a batch. Those at the end of an epoch may have fewer. */
  int batchSize();

  /**
   * This worker's batches for the rest of the running epoch. When they run out, the epoch has ended
   * on every worker, and {@link Replica#epoch} has counted it. The iterator throws {@link
   * IllegalStateException} if the last batch has not been trained on.
   */
  @Override
  Iterator<long[]> iterator();

  /**
   * This worker's batches, over any number of epochs, until {@link Replica#step} reaches a limit.
   * When they run out, the workers have made a {@link Replica#sync}.
   */
  Iterable<long[]> untilStep(long step);
}
