package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import java.util.function.Supplier;

/**
 * One incarnation's client of the service that decides who is in the group. That is the {@link
 * Coordinator} today, but another service could take its place. No method blocks, and requests are
 * repeated after a lost connection.
 */
public interface Membership {
  /** Creates a {@link Membership} for each incarnation. */
  interface Factory {
    /**
     * Asks to join. The worker may form a new group if {@code mayFormGroup} is true; otherwise it
     * only joins a running one.
     */
    Membership join(MemberInfo self, boolean mayFormGroup, Listener listener);
  }

  /** Receives the service's decisions. */
  interface Listener {
    /**
     * Receives the newest view and its waiting list, one of which includes this worker. View
     * numbers never decrease.
     */
    void onView(MembershipView membershipView, CoordinatorMessage.WaitingList waitingList);

    /** This incarnation has been removed for good. */
    void onEvicted(String reason);
  }

  /**
   * Sends heartbeats and reconnects when due.
   *
   * @throws GradwireException if the worker has been rejected
   */
  void tick(Supplier<CoordinatorMessage.Progress> progress);

  void report(CoordinatorMessage.LinkReport linkReport);

  /** Asks for a view that includes this worker. */
  void requestAdmission();

  /**
   * Gives up this worker's rank. If {@code handsOver}, it stays on the waiting list until {@link
   * #close}.
   */
  void leave(boolean handsOver);

  boolean isReachable();

  /** Whether the service has died or been silent for the peer timeout, and has not come back. */
  boolean isDown();

  /** Describes what the worker is waiting for, as a clause for an error message. */
  String status();

  /** Describes a worker that was rejected while the group was forming, or is empty. */
  String lastRejection();

  void close();
}
