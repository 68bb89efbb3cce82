package io.gradwire.it;

import io.gradwire.Communicator;

/**
 * A user program with a single round, after which the leader prints a line in place of exporting a
 * model.
 */
public final class LeaderReportProgram {
  private LeaderReportProgram() {}

  public static void main(String[] args) {
    try (Communicator world = Communicator.fromEnvironment()) {
      world.barrier();
      if (world.view().isLeader()) {
        System.out.println("rank " + world.rank() + " leads");
      }
    }
  }
}
