package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.PlainLocalUpdates;
import java.nio.file.Path;
import java.util.Optional;

/**
 * Keeps workers together that each run their own optimizer, by exchanging how far their weights
 * have moved. It needs no framework; the adapters take the same specs through their usual calls.
 * Use it from one thread, and close it before its communicator. Do not implement it; later versions
 * add methods.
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
 */
public interface LocalUpdates extends AutoCloseable {

  /**
   * Gives every rank the leader's weights, or this one those of a group that is running. Every rank
   * must call it.
   *
   * @param weights is read and overwritten inside this object's calls, and at no other time
   * @param spec {@code local} or {@code diloco}
   * @throws IllegalArgumentException for another spec, or weights that do not fit the layout
   * @throws MismatchException if the ranks' layouts or specs differ
   */
  static LocalUpdates open(
      Communicator world, String name, Layout layout, Tensor weights, Compression spec) {
    return new PlainLocalUpdates(world, name, layout, weights, spec);
  }

  /** Like {@link #step(double)}, where all ranks' batches are of one size. */
  default void step() {
    step(1);
  }

  /**
   * Call it after each optimizer step. When an exchange is due, it waits for the one before, moves
   * the weights, and starts the next. Any other call of the communicator also waits for a running
   * exchange. Weights that hold NaN or infinity go back to those of the last exchange.
   *
   * @param examples in the step's batch; ranks count by their mean
   * @throws NonFiniteException on every rank, once one's weights have held NaN or infinity at 32
   *     exchanges in a row
   */
  void step(double examples);

  /**
   * Drains the exchange, applies those of ranks that still have steps until all have called this,
   * and leaves the same weights on every rank. Those include what top-k has not sent yet, which
   * takes a byte for each weight. More steps may follow.
   *
   * @throws IllegalStateException if the weights have changed since the last finish, with no step
   */
  void finish();

  /** The steps so far. A joiner takes up a member's count, and {@link #finish} the highest. */
  long steps();

  /** The latest exchange that has been waited for, if there is one. */
  Optional<Round> lastRound();

  /**
   * Does what {@link Replica#save} does, with a {@link #finish} in place of the sync. The
   * optimizer's state is the caller's to save.
   */
  void save(Path folder);

  /** See {@link Replica#resume}. */
  boolean resume(Path folder);

  /**
   * Waits for a running exchange, throws if that has failed, and frees everything. It leaves the
   * weights as they are, so finish first.
   */
  @Override
  void close();
}
