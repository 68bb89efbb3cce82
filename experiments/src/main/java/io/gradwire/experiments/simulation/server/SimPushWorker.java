package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.server.internal.wire.ServerReply;

/**
 * A simulated worker that pushes and pulls as a user's program does. Under ssp and async it also
 * waits at a barrier every few steps.
 */
final class SimPushWorker extends SimServerWorker {
  private int steps;
  private boolean member;

  SimPushWorker(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
  }

  @Override
  void onOpened() {
    if (random.nextInt(4) == 0) {
      compute(this::step);
      return;
    }
    boolean early = !valueChecker.hasAnyPush();
    call(
        "join",
        session::join,
        initialMember -> {
          log(initialMember ? "starts the job" : "joins");
          member = true;
          membership.onJoined(initialMember && early);
          compute(this::step);
        });
  }

  private void step() {
    boolean pulls = random.nextInt(3) > 0;
    push(
        PushMetadata.NONE,
        pulls ? tensor.zeros() : null,
        true,
        receipt -> {
          member = true;
          if (pulls || random.nextBoolean()) {
            scheduleNext();
          } else {
            pull(this::onPulled);
          }
        });
  }

  private void onPulled(float[] values, ServerReply.Answer answer) {
    if (member && scenario.consistency().isSync()) {
      valueChecker.checkRound(this, answer.version(), values);
    }
    scheduleNext();
  }

  private void scheduleNext() {
    if (++steps % scenario.barrierInterval() == 0 && !scenario.consistency().isSync()) {
      awaitBarrier();
    } else if (random.nextInt(40) == 0) {
      member = false;
      unregister(
          () -> schedule(random.nextLong(scenario.trainingTimeNs()), () -> compute(this::step)));
    } else {
      compute(this::step);
    }
  }

  private void awaitBarrier() {
    PushArguments arguments =
        new PushArguments(
            null,
            0,
            0,
            new PushMetadata(true, CallSignature.of("barrier"), membership.onBarrierReached()),
            null,
            true);
    call(
        "barrier",
        () -> session.push(arguments),
        receipt -> {
          membership.checkBarrier(receipt);
          compute(this::step);
        });
  }
}
