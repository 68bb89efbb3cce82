package io.gradwire.training;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import java.util.Optional;

/**
 * One worker's copy of a model that a group trains together. Use it from the training thread, and
 * close it before its communicator. Do not implement it; later versions add methods.
 */
public interface Replica extends AutoCloseable {
  /** The number of updates so far, counted on from the model's own. The same on every rank. */
  long step();

  /** The number of epochs that have ended, counted on from the model's own. */
  long epoch();

  /** The compression in use, with whatever it took from the model's optimizer filled in. */
  Compression compression();

  /** The round of the latest update, if there has been one. */
  Optional<Round> lastRound();

  /**
   * Makes the weights the shared ones: applies the updates of ranks that still have batches, until
   * all have called this, and then checks that all weights are equal. The end of an epoch does the
   * same, so only a loop that feeds single batches needs it.
   */
  void sync();

  /**
   * Gives the model its own configuration back. If this rank's weights have changed since the last
   * sync or epoch end, it first checks that all ranks are closing with the same ones.
   *
   * @throws MismatchException if they are not, or others still train; those fail too
   */
  @Override
  void close();
}
