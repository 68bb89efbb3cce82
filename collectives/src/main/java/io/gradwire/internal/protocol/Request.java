package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;

/** A collective call whose contribution has not been prepared yet, because its worker may have to join first. */
public interface Request {
  /** See {@link Operation#door}. */
  Call door();

  /**
   * Prepares this worker's contribution, compressing it if necessary. It is called again only after an eviction.
   * @param stale whether the caller's tensor was computed before this worker had caught up
   */
  Operation prepare(boolean stale);
}
