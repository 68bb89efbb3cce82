package io.gradwire.experiments.simulation.world;

import java.util.List;
import org.jspecify.annotations.Nullable;

/** The processes of one simulated job, and the checks of what they do. */
public interface SimJob {
  /**
   * What a fault may hit.
   *
   * @param sockets the worker's connections that a cut or a black hole affects
   */
  record FaultTarget(SimProcess worker, SimProcess service, List<SimSocket> sockets) {}

  /** Runs the job. Returns null if it reached its end, or else the valid reason why it did not. */
  @Nullable String run();

  /** Chooses the target of a fault, or returns null to postpone the fault. */
  @Nullable FaultTarget chooseTarget(SimFault fault);

  /**
   * Called just before a fault, to record what it excuses. It also carries out the faults that only
   * the job can: a worker's departure, and the loss of a service or its disk.
   *
   * @param durationNs how long the fault lasts, if it is of a kind that ends
   */
  void onFault(SimFault fault, FaultTarget target, long durationNs);

  /** The number of rounds or pushes so far. */
  long workDone();

  /** The number of views or restarts of servers so far. */
  long changes();
}
