package io.gradwire.experiments.simulation.server;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;

/**
 * One of two simulated clients that overwrite the tensor before training starts. One acts as the
 * leader of a checkpoint restore that stalls, and the other as the next leader. The stalled one
 * continues later, unaware that it was replaced.
 */
final class SimRestoreClient extends SimServerClient {
  /** Used in place of a rank, to mark values that came from the checkpoint. */
  private static final int CHECKPOINT = SimServerJob.MACHINES;

  SimRestoreClient(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
  }

  @Override
  void start() {
    open(
        new ServerTensorOpenArguments(tensor.descriptor, null, 0, 0, 1, 1),
        created -> job.onRestorerReady(this));
  }

  void restore(long delayNs, Runnable next) {
    Tensor values =
        tensor.descriptor.isAveragingOnly() ? null : Tensor.wrap(tensor.initialValues(CHECKPOINT));
    schedule(
        delayNs,
        () ->
            call(
                "assign",
                () -> session.assign(values, 0),
                unused -> {
                  log("has restored the tensor");
                  close();
                  next.run();
                }));
  }
}
