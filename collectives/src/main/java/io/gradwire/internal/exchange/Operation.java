package io.gradwire.internal.exchange;

import org.jspecify.annotations.Nullable;

/**
 * One member's input to one round. It is prepared once, and attempted in as many views as it takes to finish.
 * @param door the part of the signature that is the same in every step, by which a joiner finds its place in the group's sequence of calls
 * @param subject the name of the reducer that makes the call, or null
 * @param maxResultBytes an upper bound on the bytes in the result's parts, whichever members contribute
 */
public record Operation(
    Call call, Call door, @Nullable String subject, Offer offer, long maxResultBytes, Plan plan) {
  /** Creates the exchange for each attempt at the round. */
  public interface Plan {
    /** Sets up one attempt. If the pool {@linkplain Shelf#keeps retains results}, the attempt must leave its input intact for a retry. */
    Exchange exchange(Seating seating, long round, Shelf shelf);
  }
}
