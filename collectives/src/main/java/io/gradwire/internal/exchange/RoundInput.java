package io.gradwire.internal.exchange;

import org.jspecify.annotations.Nullable;

/**
 * One member's input to one round. It is prepared once, and attempted in as many views as it takes
 * to finish.
 *
 * @param baseSignature the part of the signature that is the same in every step. If the call is a
 *     join point, a joiner asks for it by this signature.
 * @param reducerName the name of the reducer that makes the call, or null
 * @param maxResultBytes an upper bound on the bytes in the result's parts, whichever members
 *     contribute
 */
public record RoundInput(
    CallSignature call,
    CallSignature baseSignature,
    @Nullable String reducerName,
    RoundContributionMetadata contribution,
    long maxResultBytes,
    ExchangeFactory exchangeFactory) {
  /** Creates the exchange for each attempt at the round. */
  public interface ExchangeFactory {
    /**
     * Sets up one attempt. If the pool {@linkplain RoundBufferPool#retainsResults retains results},
     * the attempt must leave its input intact for a retry.
     */
    RoundExchange createExchange(GroupTopology topology, long round, RoundBufferPool pool);
  }
}
