package io.gradwire;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;

/**
 * Averages one model's gradients over the group, step after step, and holds the compressor's state
 * between steps. Each {@code reduce} is a collective call of its {@link Communicator}. One thread
 * at a time may use it. Do not implement this interface; later versions add methods.
 */
public interface GradientReducer extends AutoCloseable {
  /** Reduces with a weight of 1. */
  default Round reduce(Tensor gradient) {
    return reduce(gradient, 1);
  }

  /**
   * Replaces the gradient by the weighted mean over the contributors, with the same bits on every
   * rank. A rank with weight 0, or with NaN or infinity in its gradient, is left out and keeps its
   * state, but gets the result. With no contributor the result is zero.
   *
   * <p>Under a lossy compression, a weight below the median of a rank's last five, 0 included,
   * scales its gradient down rather than the result up, so that a short batch does not amplify the
   * residuals.
   *
   * @param gradient the mean over this rank's examples; undefined after a {@link GradwireException}
   * @param weight the number of those examples
   * @throws IllegalArgumentException if the length is not the layout's or the weight is negative;
   *     nothing has been sent or changed
   * @throws NonFiniteException on every rank, when one has been left out for NaN or infinity 32
   *     times in a row
   * @throws MismatchException if the weight is not 0 and this worker has joined the running group
   *     without getting its weights; see {@link #markWeightsCurrent}. The others go on without it.
   */
  Round reduce(Tensor gradient, double weight);

  /** The asynchronous form of {@link #reduce(Tensor, double)}; see {@link Collectives}. */
  CompletableFuture<Round> reduceAsync(Tensor gradient, double weight);

  /**
   * Says that this worker, which {@link Round#joined} has listed, now has the group's weights, so
   * that its gradients may count again. A program that sends them with this communicator's {@link
   * Collectives#broadcast} need not call it. It involves no other rank.
   */
  void markWeightsCurrent();

  /**
   * Writes this rank's state to a file of its own, atomically and synced. The other ranks need not
   * call it, but where the group outlives a loss it waits for them to confirm the last round. A
   * worker that {@linkplain View#isJoining is joining}, evicted ones included, writes nothing.
   *
   * @throws UncheckedIOException if the file cannot be written; an older one is then unchanged
   */
  void save(Path file);

  /**
   * Replaces this rank's state by the one that it saved, matching parts by name. It involves no
   * other rank, but the next {@code reduce} throws a {@link MismatchException} unless all have
   * restored the same step. A rank that was not in the group at the save may restore any member's
   * file, and takes only the step. A worker that is joining restores nothing, since the group may
   * have applied those residuals since.
   *
   * @throws CheckpointException if the file is damaged, foreign, too new or another rank's; nothing
   *     has changed
   * @throws UncheckedIOException if it cannot be read
   */
  void restore(Path file);

  /**
   * Frees the state. It involves no other rank.
   *
   * @throws IllegalStateException if this worker has joined the running group and never got its
   *     weights; the state is freed all the same
   */
  @Override
  void close();
}
