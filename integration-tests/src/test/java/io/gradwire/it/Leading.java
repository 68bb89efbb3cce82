package io.gradwire.it;

import io.gradwire.Communicator;

/** A user's program whose leader says so after the only round, as if it exported a model. */
public final class Leading {
  private Leading() {}

  public static void main(String[] args) {
    try (Communicator world = Communicator.fromEnvironment()) {
      world.barrier();
      if (world.view().isLeader()) {
        System.out.println("rank " + world.rank() + " leads");
      }
    }
  }
}
