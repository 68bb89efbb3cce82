package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;

/**
 * A collective call whose contribution has not been prepared yet, because its worker may have to
 * join first.
 */
public interface PendingCall {
  /** See {@link RoundInput#baseSignature}. */
  CallSignature baseSignature();

  /**
   * Prepares this worker's contribution, compressing it if necessary. It is called again only after
   * an eviction.
   *
   * @param stale whether the caller's tensor was computed before this worker had caught up
   */
  RoundInput prepare(boolean stale);
}
