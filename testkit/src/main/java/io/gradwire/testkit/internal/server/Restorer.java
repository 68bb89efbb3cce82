package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.testkit.internal.world.Host;

/** One of two simulated clients that overwrite the tensor before training starts. One acts as the leader of a checkpoint restore that stalls, and the other as the next leader. The stalled one continues later, unaware that it was replaced. */
final class Restorer extends Client {
  /** Used in place of a rank, to mark values that came from the checkpoint. */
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
