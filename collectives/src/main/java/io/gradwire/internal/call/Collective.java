package io.gradwire.internal.call;

import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Request;
import io.gradwire.internal.watch.Effort;

/** One collective call as the group runs it: it is prepared, takes one round, and returns a {@code T}. */
public interface Collective<T> extends Request {
  /** Writes the round's result to the caller's memory, and returns the call's value. */
  T finish(Result result, long bytesSent);

  /** Returns the call's sizes and timings, once it has finished. */
  default Effort effort() {
    return Effort.NONE;
  }
}
