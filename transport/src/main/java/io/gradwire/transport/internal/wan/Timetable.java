package io.gradwire.transport.internal.wan;

/** Says when one direction of a link is free. */
interface Timetable {
  /** Reserves the first free stretch from {@code earliestNs} on, and returns its start. */
  long book(long earliestNs, long durationNs);

  /** That of a link with one user, who never asks for a time before its last turn has ended. */
  Timetable PRIVATE = (earliestNs, durationNs) -> earliestNs;
}
