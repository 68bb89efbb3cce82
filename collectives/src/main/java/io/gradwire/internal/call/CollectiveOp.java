package io.gradwire.internal.call;

import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.PendingCall;
import io.gradwire.internal.watch.CallStats;

/**
 * One collective call as the group runs it: it is prepared, takes one round, and returns a {@code
 * T}.
 */
public interface CollectiveOp<T> extends PendingCall {
  /** Writes the round's result to the caller's memory, and returns the call's value. */
  T finish(RoundResult result, long bytesSent);

  /** Returns the call's sizes and timings, once it has finished. */
  default CallStats stats() {
    return CallStats.NONE;
  }
}
