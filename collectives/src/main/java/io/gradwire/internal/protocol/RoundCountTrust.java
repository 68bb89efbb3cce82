package io.gradwire.internal.protocol;

/**
 * How far a member's count of finished rounds can be trusted after a view change. The ordinal is
 * the wire code.
 */
enum RoundCountTrust {
  /**
   * The member took its count from a donor, whose last result the group may since have abandoned.
   */
  UNVERIFIED,
  /** The members' reports have confirmed its count, but it has no result to forward. */
  VERIFIED,
  /** The member was in the group from its start, or has finished a round in it. */
  ESTABLISHED
}
