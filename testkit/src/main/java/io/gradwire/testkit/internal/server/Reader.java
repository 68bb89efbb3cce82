package io.gradwire.testkit.internal.server;

import io.gradwire.server.internal.client.Opening;
import io.gradwire.testkit.internal.world.Host;

/** A simulated client that only pulls, at long intervals, while the workers train. */
final class Reader extends Client {
  Reader(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
  }

  @Override
  void start() {
    open(Opening.EXISTING, created -> read(1 + random.nextInt(6)));
  }

  private void read(int times) {
    if (times == 0) {
      park();
    } else {
      after(
          random.nextLong(scenario.spanNs() / 2), () -> pull((values, answer) -> read(times - 1)));
    }
  }
}
