package io.gradwire.internal.protocol;

/** How far a member's count of finished rounds can be trusted. Its place here is its code. */
enum Standing {
  /** It took its count from a host, whose last result the group may since have abandoned. */
  STRANGER,
  /** The members' reports have borne its count out, but it has no result to pass on. */
  NOVICE,
  /** It founded the group, or has finished a round in it. */
  VETERAN
}
