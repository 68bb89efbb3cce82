package io.gradwire.internal.call;

import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Request;

/** One collective call, from its arguments to what it returns. */
public interface Collective<T> extends Request {
  /** Writes the result to the caller's memory. */
  T finish(Result result, long bytesSent);
}
