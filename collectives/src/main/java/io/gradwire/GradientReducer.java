package io.gradwire;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;

/**
 * Averages one model's gradients over the group in each training step, and holds the compressor's
 * state between steps. Each {@code reduce} is a collective call of the {@link Communicator} that
 * created the reducer. One thread at a time may use it. Do not implement this interface; later
 * versions add methods.
 */
public interface GradientReducer extends AutoCloseable {
  /** Reduces with a weight of 1. */
  default Round reduce(Tensor gradient) {
    return reduce(gradient, 1);
  }

  /**
   * Replaces the gradient in place by the weighted mean over the contributors, with the same bits
   * on every rank. A rank with weight 0, or with NaN or infinity in its gradient, is left out of
   * the mean and keeps its compressor state, but still gets the result. With no contributor the
   * result is zero.
   *
   * <p>Sparse and low-rank compressions, and custom ones with feedback, keep back part of each
   * gradient. While a rank sends mostly such a residual, its frame is weighted by the mean of its
   * last six weights, and its gradient is scaled to make up for that. So a short batch does not
   * amplify the residuals. If only one of the six differs, the larger of this weight and their
   * median takes the place of the mean.
   *
   * @param gradient the mean over this rank's examples; undefined after a {@link GradwireException}
   * @param weight the number of those examples
   * @throws IllegalArgumentException if the length differs from the layout's or the weight is
   *     negative; nothing has been sent or changed
   * @throws NonFiniteException on every rank, when one rank has been left out for NaN or infinity
   *     32 times in a row
   * @throws MismatchException if the weight is not 0 and this worker has joined the running group
   *     without getting the group's model weights; see {@link #markWeightsCurrent}. The others
   *     continue without this worker.
   */
  Round reduce(Tensor gradient, double weight);

  /** The asynchronous form of {@link #reduce(Tensor, double)}; see {@link Collectives}. */
  CompletableFuture<Round> reduceAsync(Tensor gradient, double weight);

  /**
   * Declares that this worker now has the group's model weights, so that its gradients may count
   * again. Call it after {@link Round#joined} has listed this worker and the program has fetched
   * the weights. A program that sends them with this communicator's {@link Collectives#broadcast}
   * need not call it. It involves no other rank.
   */
  void markWeightsCurrent();

  /**
   * Writes this rank's state to its own file, atomically and synced to disk. The other ranks need
   * not call this method, but in an elastic group it waits for them to confirm the last round. A
   * worker that {@linkplain View#isJoining is joining}, also after an eviction, writes nothing.
   *
   * @throws UncheckedIOException if the file cannot be written; an existing file is then unchanged
   */
  void save(Path file);

  /**
   * Replaces this rank's state by the state that it saved, matching parts by name. It involves no
   * other rank, but the next {@code reduce} throws a {@link MismatchException} unless all ranks
   * have restored the same step. A rank that was not in the group at the time of the save may
   * restore any member's file, and takes only the step count from it. A worker that is joining
   * restores nothing, because the group may have applied those residuals in the meantime.
   *
   * @throws CheckpointException if the file is damaged, is not this reducer's, is too new or
   *     belongs to another rank; nothing has changed
   * @throws UncheckedIOException if the file cannot be read
   */
  void restore(Path file);

  /**
   * Frees the compressor's state. It involves no other rank.
   *
   * @throws IllegalStateException if this worker has joined the running group and never got the
   *     group's model weights; the state is still freed
   */
  @Override
  void close();
}
