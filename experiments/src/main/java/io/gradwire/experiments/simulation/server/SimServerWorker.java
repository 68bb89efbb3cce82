package io.gradwire.experiments.simulation.server;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.wire.PushMetadata;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The base class of simulated clients that push, and that the other workers may therefore wait for.
 */
abstract class SimServerWorker extends SimServerClient {
  final SimServerWaitChecker.MemberTracker membership;
  private final long computeNs;
  private int stepsLeft;

  SimServerWorker(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
    membership = job.livenessChecker.trackMember(rank);
    computeNs = scenario.computeNs() * (random.nextInt(4) == 0 ? 3 : 1);
    stepsLeft = scenario.steps() - random.nextInt(3);
  }

  /** Called once the tensor is open. */
  abstract void onOpened();

  @Override
  final void start() {
    open(
        new ServerTensorOpenArguments(
            tensor.descriptor,
            tensor.descriptor.isAveragingOnly() ? null : Tensor.wrap(tensor.initialValues(rank)),
            0,
            rank > 0 && random.nextBoolean() ? SimNetwork.PEER_TIMEOUT_NS : 0,
            scenario.initialMembers(),
            scenario.requiresAllInitialMembers() ? scenario.initialMembers() : 1),
        created -> {
          job.onTensorOpened();
          if (created) {
            valueChecker.checkCreatedBy(rank);
          }
          onOpened();
        });
  }

  @Override
  final void onProgress() {
    job.livenessChecker.recordProgress();
  }

  /** Waits for a step's compute time, and then runs the next step or finishes. */
  final void compute(Runnable step) {
    schedule(
        random.nextLong(computeNs),
        () -> {
          if (stepsLeft > 0 && valueChecker.hasFreeSlot()) {
            step.run();
          } else if (random.nextBoolean()) {
            log("finishes");
            close();
          } else {
            unregister(this::park);
          }
        });
  }

  final void unregister(Runnable next) {
    log("unregisters");
    membership.onLeft();
    call("rest", session::unregister, unused -> next.run());
  }

  /**
   * Pushes an update. Now and then it contains NaN or has no weight, so that it must be left out.
   */
  final void push(
      PushMetadata metadata,
      float @Nullable [] out,
      boolean retriesIfDropped,
      Consumer<PushOutcome> next) {
    int flaw = random.nextInt(25);
    SimPushedValueChecker.TrackedPush push = valueChecker.newPush(rank, flaw > 1);
    PushArguments arguments =
        new PushArguments(
            Tensor.wrap(tensor.gradient(push.slot, flaw != 0)),
            flaw == 1 ? 0 : 1,
            0.01f,
            metadata,
            out == null ? null : Tensor.wrap(out),
            retriesIfDropped);
    membership.onPushStarted();
    call(
        "push " + push.slot,
        () -> session.push(arguments),
        receipt -> {
          membership.checkReceipt(receipt);
          if (receipt.dropReason() == null) {
            stepsLeft--;
            valueChecker.checkReceipt(push, receipt, membership.isNeverDropped());
            if (out != null) {
              valueChecker.checkPushPull(this, out, receipt);
            }
          }
          next.accept(receipt);
        });
  }

  @Override
  final void stop() {
    super.stop();
    membership.onLeft();
  }

  @Override
  public final void onKilled() {
    super.onKilled();
    job.onWorkerDied(this);
  }
}
