package io.gradwire.internal.exchange;

import org.jspecify.annotations.Nullable;

/**
 * One member's part in one round, fixed once and tried in as many views as it takes.
 *
 * @param door the part of the call that stays the same from step to step, by which a joiner finds
 *     its place in the group's program
 * @param subject the reducer that makes the call, if any
 * @param maxResultBytes the most bytes in the parts of its result, whichever members make that
 */
public record Operation(
    Call call, Call door, @Nullable String subject, Offer offer, long maxResultBytes, Plan plan) {
  /** Says how the data moves. */
  public interface Plan {
    /**
     * Sets up one attempt. If the shelf keeps results, a later attempt must find the same input.
     */
    Exchange exchange(Seating seating, long round, Shelf shelf);
  }
}
