package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.internal.local.DefaultLocalUpdates;
import java.nio.file.Path;
import java.util.Optional;

/**
 * Local SGD on plain tensors: each worker runs its own optimizer, and the workers periodically
 * exchange the changes of their weights. It needs no framework; the adapters take the same specs
 * through their usual calls. Use it from one thread, and close it before its communicator. Do not
 * implement it; later versions add methods.
 *
 * <pre>{@code
 * try (LocalUpdates local = LocalUpdates.open(world, "model", layout, weights, Compression.parse("local"))) {
 *   while (local.steps() < steps) {
 *     optimizer.step(weights, nextBatch());
 *     local.step();
 *   }
 *   local.finish();
 * }
 * }</pre>
 *
 * <p>Local updates that are opened on the same communicator again, with the same name and layout,
 * continue their run if they have the same array, or the weights that the last ones closed with.
 * Their checkpoints then replace the earlier ones.
 *
 * <p>A group that has fallen below its minimum still finishes the running exchange, with the
 * members that it has, so that a joiner can get the weights.
 */
public interface LocalUpdates extends AutoCloseable {

  /**
   * Copies the leader's weights to every rank. A worker that joins a running group gets that
   * group's weights. Every rank must call it.
   *
   * @param weights the caller's weights, which are read and overwritten only during this object's
   *     calls
   * @param spec {@code local}, or a preset such as {@code diloco}
   * @throws IllegalArgumentException for another spec, or weights that do not fit the layout
   * @throws MismatchException if the ranks' layouts or specs differ
   */
  static LocalUpdates open(
      Communicator world, String name, Layout layout, Tensor weights, Compression spec) {
    return open(world, name, layout, weights, spec, OptimizerTraits.UNKNOWN);
  }

  /** The same for a known kind of optimizer, which lets {@code local} derive better settings. */
  static LocalUpdates open(
      Communicator world,
      String name,
      Layout layout,
      Tensor weights,
      Compression spec,
      OptimizerTraits optimizer) {
    return new DefaultLocalUpdates(world, name, layout, weights, spec, optimizer);
  }

  /** Like {@link #step(double)}, for when all ranks' batches have the same size. */
  default void step() {
    step(1);
  }

  /**
   * Call this after each optimizer step. When an exchange is due, it waits for the previous
   * exchange, updates the weights, and starts the next. Any other call of the communicator also
   * waits for a running exchange. Weights that hold NaN or infinity are reset to those of the last
   * exchange.
   *
   * @param examples the size of the step's batch; an exchange weights each rank by its mean batch
   *     size
   * @throws NonFiniteException on every rank, once one rank's weights have held NaN or infinity at
   *     32 exchanges in a row
   */
  void step(double examples);

  /**
   * Leaves the same weights on every rank. It waits for the running exchange, and applies the
   * exchanges of ranks that still train until all ranks have called this. The final weights include
   * what top-k has not sent yet, which costs a byte for each weight. More steps may follow.
   *
   * @throws IllegalStateException if the weights have changed since the last finish, with no step
   */
  void finish();

  /**
   * The number of steps so far. A joiner adopts a member's count, and {@link #finish} adopts the
   * highest count of any rank.
   */
  long steps();

  /** The latest exchange that has been waited for, if there is one. */
  Optional<Round> lastRound();

  /**
   * Like {@link Replica#save}, with a {@link #finish} in place of the sync. The caller must save
   * the optimizer's state itself.
   */
  void save(Path folder);

  /** See {@link Replica#resume}. */
  boolean resume(Path folder);

  /**
   * Waits for a running exchange, throws if that has failed, and frees all resources. It leaves the
   * weights as they are, so call {@link #finish} first.
   */
  @Override
  void close();
}
