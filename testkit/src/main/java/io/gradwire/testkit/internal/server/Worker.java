package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.testkit.internal.world.Host;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The base class of simulated clients that push, and that the other workers may therefore wait for. */
abstract class Worker extends Client {
  final Marshal.Place place;
  private final long computeNs;
  private int stepsLeft;

  Worker(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
    place = cluster.marshal.place(rank);
    computeNs = scenario.computeNs() * (random.nextInt(4) == 0 ? 3 : 1);
    stepsLeft = scenario.steps() - random.nextInt(3);
  }

  /** Called once the tensor is open. */
  abstract void begin();

  @Override
  final void start() {
    open(
        new Opening(
            tally.declaration,
            tally.declaration.isReplaced() ? null : Tensor.wrap(tally.firstValues(rank)),
            0,
            rank > 0 && random.nextBoolean() ? Scenario.PEER_TIMEOUT_NS : 0,
            scenario.founders(),
            scenario.insists() ? scenario.founders() : 1),
        created -> {
          cluster.opened();
          if (created) {
            judge.created(rank);
          }
          begin();
        });
  }

  @Override
  final void moved() {
    cluster.marshal.moved();
  }

  /** Waits for a step's compute time, and then runs the next step or finishes. */
  final void compute(Runnable step) {
    after(
        random.nextLong(computeNs),
        () -> {
          if (stepsLeft > 0 && judge.hasRoom()) {
            step.run();
          } else if (random.nextBoolean()) {
            note("finishes");
            close();
          } else {
            rest(this::park);
          }
        });
  }

  final void rest(Runnable next) {
    note("unregisters");
    place.leave();
    call("rest", session::rest, unused -> next.run());
  }

  /** Pushes an update. Now and then it contains NaN or has no weight, so that it must be left out. */
  final void push(Claim claim, float @Nullable [] out, boolean persists, Consumer<Pushed> next) {
    int flaw = random.nextInt(25);
    Judge.Push push = judge.issue(rank, flaw > 1);
    Order order =
        new Order(
            Tensor.wrap(tally.update(push.slot, flaw != 0)),
            flaw == 1 ? 0 : 1,
            0.01f,
            claim,
            out == null ? null : Tensor.wrap(out),
            persists);
    place.pushing();
    call(
        "push " + push.slot,
        () -> session.push(order),
        receipt -> {
          place.pushed(receipt);
          if (receipt.dropped() == null) {
            stepsLeft--;
            judge.checkReceipt(push, receipt, place.isSteady());
            if (out != null) {
              judge.pulledWith(this, out, receipt);
            }
          }
          next.accept(receipt);
        });
  }

  @Override
  final void stop() {
    super.stop();
    place.leave();
  }

  @Override
  public final void died() {
    super.died();
    cluster.lost(this);
  }
}
