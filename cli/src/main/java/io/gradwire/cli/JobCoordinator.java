package io.gradwire.cli;

import io.gradwire.internal.membership.Control;
import io.gradwire.internal.settings.Endpoint;

/** The coordinator of the workers that a command starts, as their parent sees it. */
sealed interface JobCoordinator extends AutoCloseable
    permits HostedCoordinator, ExternalCoordinator {
  Endpoint address();

  /** A count that rises whenever another worker of this rank has become a member. */
  int admissions(int rank) throws InterruptedException;

  /**
   * Whether a rank is known to have been evicted in silence, and not to have been a member since.
   */
  boolean hasEvicted(int rank);

  /** Whether there has been a group and is none now. A command that forms none never has one. */
  boolean hasEnded() throws InterruptedException;

  /** The leader of the newest group, as far as its members have said. */
  Control.Leader leader() throws InterruptedException;

  /** Gives the last words of workers that have exited some time to arrive. */
  default void awaitLastReports() throws InterruptedException {}

  /** Turns away the workers that would start the job afresh, if that is ours to decide. */
  void formNoMore();

  @Override
  void close();
}
