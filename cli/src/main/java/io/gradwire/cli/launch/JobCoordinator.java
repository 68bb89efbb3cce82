package io.gradwire.cli.launch;

import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.settings.HostPort;

/**
 * The launcher's interface to the coordinator of the workers it starts. {@link WorkerSupervisor}
 * uses it to decide on restarts and on the job's exit status.
 */
sealed interface JobCoordinator extends AutoCloseable
    permits HostedCoordinator, ExternalCoordinator {
  HostPort address();

  /** A count that rises each time a new incarnation of this rank becomes a member. */
  int admissionCount(int rank) throws InterruptedException;

  /**
   * Whether the rank is known to have been evicted for not responding, and has not been a member
   * since.
   */
  boolean hasEvicted(int rank);

  /**
   * Whether a group has existed and none exists now. Always false for a program that forms no
   * group.
   */
  boolean hasEnded() throws InterruptedException;

  /** The leader of the latest group, according to its members' reports. */
  CoordinatorMessage.LeaderReport leader() throws InterruptedException;

  /** Waits briefly for the final reports of workers that have exited. */
  default void awaitLastReports() throws InterruptedException {}

  /**
   * Rejects workers that would form a new group and so start the job again. Has no effect on an
   * external coordinator.
   */
  void refuseNewGroups();

  @Override
  void close();
}
