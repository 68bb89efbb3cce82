package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Violation;
import java.util.Arrays;

/** The last client of a simulated job. It starts when the others have gone and every server has been restarted. It checks the recovered tensor, and then overwrites it or replays its rounds. */
final class Auditor extends Client {
  Auditor(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
  }

  @Override
  void start() {
    open(Opening.EXISTING, created -> pull(this::audit));
  }

  private void audit(float[] values, Reply.Answer answer) {
    judge.settled(this, values, answer);
    if (!tally.declaration.isReplaced()) {
      judge.audit(answer.updates());
      overwrite();
      return;
    }
    call(
        "follow",
        () -> session.follow(0, 0),
        reached -> {
          for (long version = 1; version <= reached; version++) {
            judge.replayed(this, session.replay(version, Tensor.wrap(values)), values);
          }
          if (reached == answer.version()) {
            judge.auditRounds(answer.updates());
          }
          close();
        });
  }

  private void overwrite() {
    float[] next = tally.update(0, true);
    float[] pulled = tally.blank();
    call(
        "assign",
        () ->
            session
                .assign(Tensor.wrap(next), 7)
                .thenCompose(unused -> session.pull(Tensor.wrap(pulled))),
        answer -> {
          Violation.unless(
              Arrays.equals(pulled, next) && answer.updates() == 7,
              () -> "a pull did not return the values that had been assigned");
          close();
        });
  }
}
