package io.gradwire.internal.protocol;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import java.util.List;
import java.util.Map;

/**
 * What a worker owns besides its place in the rounds: its reducers, by name, with their residuals
 * and the models behind them. Unless a method says otherwise, it is called on the caller's thread,
 * from inside a call.
 */
public interface Estate {
  /** The reducers whose models must be brought up to date before this worker enters. */
  List<String> models();

  boolean hasModel(String reducer);

  /** Whether the program would train some model for more epochs than the group does. */
  default boolean isLoopBehind() {
    return false;
  }

  /** What a joiner's model must have in common with this one. */
  Call describe(String model);

  /** Whether a snapshot can be made in this round. One that cannot is asked for again. */
  boolean canSnapshot(String model);

  Frame snapshot(String model);

  void load(String model, Frame snapshot);

  /** Where a model stands in the round that is running. */
  byte[] position(String model);

  /** Applies a result that a member got at that position. */
  void replay(String model, byte[] position, Result result);

  /** What a joiner needs in order to make the next call, by reducer. */
  Map<String, byte[]> ticket();

  /**
   * Takes up a host's {@link #ticket}.
   *
   * @throws MismatchException if a model has not come out as the host's
   */
  void arrive(Map<String, byte[]> ticket);

  /** Drops the residuals, since the group has gone on without this worker. */
  void forget();

  /** Every residual, by reducer. */
  Map<String, Frame> bequest();

  /**
   * Keeps a leaver's residuals for a reducer's next step, if it is open. Any thread may call it.
   */
  boolean inherit(String reducer, long leaversRounds, Frame residuals);

  /** Notes a round of any call, before that call has its result. */
  void finished(Result result);

  /** The most bytes in a snapshot, a result or a bequest. Any thread may call it. */
  long maxBytes();
}
