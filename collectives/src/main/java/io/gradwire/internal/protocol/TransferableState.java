package io.gradwire.internal.protocol;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.snapshot.SnapshotSize;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The state that the protocol moves between workers when one joins or leaves: the reducers, by
 * name, with their residuals and their models. Unless a method says otherwise, it is called on the
 * caller's thread, inside a call.
 */
public interface TransferableState {
  /** Returns the reducers whose models must be brought up to date before this worker joins. */
  List<String> models();

  /** Returns a reducer's model, or null if it has none or is not open. */
  @Nullable SnapshotStateAccessor model(String reducer);

  /** Returns the size of a reducer's model, without touching its tensors. */
  default SnapshotSize modelSize(String reducer) {
    return SnapshotSize.EMPTY;
  }

  /** Whether the program would train some model for more epochs than the group does. */
  default boolean isLoopBehind() {
    return false;
  }

  /** Returns a model's training position in the running round. */
  byte[] position(String model);

  /** Applies a result that a member got at the given position. */
  void replay(String model, byte[] position, RoundResult result);

  /** Writes the join ticket: what a joiner needs to make the next call, by reducer. */
  void writeTicket(ByteBuf out);

  /**
   * Applies the lead donor's {@linkplain #writeTicket ticket}.
   *
   * @throws MismatchException if a model differs from the donor's after catching up
   */
  void applyTicket(WireReader in);

  /** Drops the residuals, because the group has continued without this worker. */
  void dropResiduals();

  /** Returns every residual, by reducer, for a handover. */
  Map<String, Frame> exportResiduals();

  /**
   * Keeps a leaver's residuals for a reducer's next step, if that reducer is open. Returns whether
   * they were taken. Any thread may call it.
   */
  boolean acceptResiduals(String reducer, long leaverRounds, Frame residuals);

  /** Called after every round, before its call returns the result. */
  void onRoundFinished(RoundResult result);

  /**
   * Returns the largest possible size of a snapshot, a result or a residual handover. Any thread
   * may call it.
   */
  long maxBytes();
}
