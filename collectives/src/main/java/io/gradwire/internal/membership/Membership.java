package io.gradwire.internal.membership;

import java.util.function.IntConsumer;

/** The authority on who is in the group. Another service could stand behind it. */
interface Membership {
  /**
   * Applies, and waits for a view that holds this worker.
   *
   * @param onLeft is told the ranks that leave afterwards, on another thread
   */
  Roster join(Applicant self, IntConsumer onLeft) throws InterruptedException;
}
