package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.transport.internal.Transport;

/** The coordinator of a simulated job, in whichever processes it runs. */
interface SimCoordination {
  /** Receives each state of the views once it has been stored. */
  interface ViewListener {
    void onStored(ViewStore.Entry entry);
  }

  /** Starts the separate processes, if there are any. */
  void start();

  /** Adds the coordinator's part to a worker's process, and returns the worker's directory. */
  CoordinatorDirectory startInWorker(SimProcess process, int port);

  /** Returns the acceptor for a worker's own port. */
  default Transport.Acceptor route(SimProcess process, Transport.Acceptor links) {
    return links;
  }

  /** Runs the coordinator's part of a worker's process. */
  void run(SimProcess process, boolean tick);

  /** The process that has most recently been the coordinator. */
  SimProcess process();

  /** Carries out the faults that the injector cannot. */
  default void onFault(SimFault fault) {}

  /** Lets a worker's process exit, and then calls {@code restart} if its rank can come back. */
  void onWorkerStopped(SimProcess process, Runnable restart);

  /** Whether the process of a worker that has stopped is still waiting to exit. */
  default boolean hasLingeringWorkers() {
    return false;
  }

  void shutDown();
}
