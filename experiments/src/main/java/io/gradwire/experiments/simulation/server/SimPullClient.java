package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;

/** A simulated client that only pulls, at long intervals, while the workers train. */
final class SimPullClient extends SimServerClient {
  SimPullClient(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
  }

  @Override
  void start() {
    open(ServerTensorOpenArguments.EXISTING, created -> read(1 + random.nextInt(6)));
  }

  private void read(int times) {
    if (times == 0) {
      park();
    } else {
      schedule(
          random.nextLong(scenario.trainingTimeNs() / 2),
          () -> pull((values, answer) -> read(times - 1)));
    }
  }
}
