package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.Arrays;

/**
 * The last client of a simulated job. It starts when the others have gone and every server has been
 * restarted. It checks the recovered tensor, and then overwrites it or replays its rounds.
 */
final class SimFinalCheckClient extends SimServerClient {
  SimFinalCheckClient(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
  }

  @Override
  void start() {
    open(ServerTensorOpenArguments.EXISTING, created -> pull(this::checkFinalValues));
  }

  private void checkFinalValues(float[] values, ServerReply.Answer answer) {
    valueChecker.checkFinalValues(this, values, answer);
    if (!tensor.descriptor.isAveragingOnly()) {
      valueChecker.checkUpdateCount(answer.updates());
      overwrite();
      return;
    }
    call(
        "follow",
        () -> session.fetchRounds(0, 0),
        reached -> {
          for (long version = 1; version <= reached; version++) {
            valueChecker.checkReplayedRound(
                this, session.replay(version, Tensor.wrap(values)), values);
          }
          if (reached == answer.version()) {
            valueChecker.checkAllRounds(answer.updates());
          }
          close();
        });
  }

  private void overwrite() {
    float[] next = tensor.gradient(0, true);
    float[] pulled = tensor.zeros();
    call(
        "assign",
        () ->
            session
                .assign(Tensor.wrap(next), 7)
                .thenCompose(unused -> session.pull(Tensor.wrap(pulled))),
        answer -> {
          check(
              Arrays.equals(pulled, next) && answer.updates() == 7,
              "a pull did not return the values that had been assigned");
          close();
        });
  }
}
