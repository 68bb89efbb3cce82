package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.testkit.internal.world.Host;

/**
 * One of two clients that overwrite the tensor before the work starts, as the leader of a restore
 * does, and the next leader if that one falls silent. The silent one goes on later, unaware.
 */
final class Restorer extends Client {
  /** Stands for the checkpoint in the values' stamp. */
  private static final int CHECKPOINT = Cluster.MACHINES;

  Restorer(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
  }

  @Override
  void start() {
    open(new Opening(tally.declaration, null, 0, 0, 1, 1), created -> cluster.restorerReady(this));
  }

  void restore(long delayNs, Runnable next) {
    Tensor values =
        tally.declaration.isReplaced() ? null : Tensor.wrap(tally.firstValues(CHECKPOINT));
    after(
        delayNs,
        () ->
            call(
                "assign",
                () -> session.assign(values, 0),
                unused -> {
                  note("has restored the tensor");
                  close();
                  next.run();
                }));
  }
}
