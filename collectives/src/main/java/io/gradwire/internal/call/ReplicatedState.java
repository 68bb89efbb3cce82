package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.wire.MalformedMessageException;

/**
 * The model state that a reducer's results are applied to, which is the same on every member.
 * Replicas implement it. A joiner loads a snapshot of it, and then applies the results that it has
 * missed.
 */
public interface ReplicatedState extends SnapshotStateAccessor {
  /** Encodes the model's counters, which can change between rounds. */
  byte[] position();

  void setPosition(byte[] position);

  /** Returns the tensor that a result must be written to before {@link #apply}. */
  Tensor gradient();

  /** Applies a round's result as the members did. */
  void apply(Round round);

  /** Returns the tensor that a result must be written to before {@link #applyFlush}. */
  default Tensor flushTensor() {
    return gradient();
  }

  /**
   * Applies the result of one of the {@link FlushRounds}, which is zero if it had no contributor.
   */
  default void applyFlush(FlushRounds.Slice slice) {
    throw new MalformedMessageException("sent a flush result for a model that does not flush");
  }

  /** Whether a leaving worker hands this reducer's residuals over to its successor. */
  default boolean handsOverResiduals() {
    return true;
  }

  /**
   * Whether the program counts its own epochs and has missed some of the group's, so that it would
   * keep training after the others have finished.
   */
  default boolean hasMissedEpochs() {
    return false;
  }

  long checksum();
}
