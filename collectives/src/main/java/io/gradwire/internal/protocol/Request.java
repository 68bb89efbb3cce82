package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;

/** A collective call that has not been fixed yet, since its worker may first have to join. */
public interface Request {
  /** See {@link Operation#door}. */
  Call door();

  /**
   * Fixes this worker's part, compressing if need be. It is called again only after an eviction.
   *
   * @param stale whether the caller's tensor is from before this worker had caught up
   */
  Operation prepare(boolean stale);
}
