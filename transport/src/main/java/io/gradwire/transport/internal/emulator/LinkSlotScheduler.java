package io.gradwire.transport.internal.emulator;

/** Reserves transmission time on one direction of an emulated link. */
interface LinkSlotScheduler {
  /** Reserves the first free interval at or after {@code earliestNs}, and returns its start. */
  long reserve(long earliestNs, long durationNs);

  /**
   * The schedule of a link with one user, who never asks for a time before its last slot has ended.
   */
  LinkSlotScheduler UNSHARED = (earliestNs, durationNs) -> earliestNs;
}
