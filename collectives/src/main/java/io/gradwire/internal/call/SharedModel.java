package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.wire.MalformedException;

/**
 * What a reducer's results are applied to, alike on every member. A joiner gets a snapshot of it
 * and then applies the results that it has missed.
 */
public interface SharedModel {
  /** What the members' models have in common. */
  Call describe();

  /**
   * Whether {@link #save} may be called in this round. If not, the model makes sure that it may in
   * a later one.
   */
  default boolean canSave() {
    return true;
  }

  /** Adds all of it, under the prefixes {@code model/} and {@code replica/}. */
  void save(Contents out);

  void load(Checkpoint in);

  /** The most bytes that {@link #save} adds. */
  long maxBytes();

  /** The counts, which can change between rounds. */
  byte[] position();

  void moveTo(byte[] position);

  /** Where a result is to be put for {@link #apply}. */
  Tensor gradient();

  /** Does what a member did with the round's result. */
  void apply(Round round);

  /** The same for one of the {@link FlushRounds}, whose result is zero if it had no contributor. */
  default void applyFlush(FlushRounds.Slice slice) {
    throw new MalformedException("sent a flush of a model that has none");
  }

  /** Whether a worker that leaves gives its reducer's residuals to a member. */
  default boolean handsOverResiduals() {
    return true;
  }

  /**
   * Whether the program counts its own epochs and has missed some of the group's, so that it would
   * train on after the others have finished.
   */
  default boolean isLoopBehind() {
    return false;
  }

  long checksum();
}
