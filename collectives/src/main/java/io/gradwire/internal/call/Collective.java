package io.gradwire.internal.call;

import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Request;
import io.gradwire.internal.watch.Effort;

/** One collective call, from its arguments to what it returns. */
public interface Collective<T> extends Request {
  /** Writes the result to the caller's memory. */
  T finish(Result result, long bytesSent);

  /** What the call took, once it has finished. */
  default Effort effort() {
    return Effort.NONE;
  }
}
