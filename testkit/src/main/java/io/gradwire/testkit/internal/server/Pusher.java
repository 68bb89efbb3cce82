package io.gradwire.testkit.internal.server;

import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.testkit.internal.world.Host;

/** A simulated worker that pushes and pulls as a user's program does. Under ssp and async it also waits at a barrier every few steps. */
final class Pusher extends Worker {
  private int steps;
  private boolean member;

  Pusher(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
  }

  @Override
  void begin() {
    if (random.nextInt(4) == 0) {
      compute(this::step);
      return;
    }
    boolean early = !judge.hasIssued();
    call(
        "join",
        session::join,
        founder -> {
          note(founder ? "starts the job" : "joins");
          member = true;
          place.joined(founder && early);
          compute(this::step);
        });
  }

  private void step() {
    boolean pulls = random.nextInt(3) > 0;
    push(
        Claim.NONE,
        pulls ? tally.blank() : null,
        true,
        receipt -> {
          member = true;
          if (pulls || random.nextBoolean()) {
            goOn();
          } else {
            pull(this::pulled);
          }
        });
  }

  private void pulled(float[] values, Reply.Answer answer) {
    if (member && scenario.consistency().isSync()) {
      judge.round(this, answer.version(), values);
    }
    goOn();
  }

  private void goOn() {
    if (++steps % scenario.meetsEvery() == 0 && !scenario.consistency().isSync()) {
      meet();
    } else if (random.nextInt(40) == 0) {
      member = false;
      rest(() -> after(random.nextLong(scenario.spanNs()), () -> compute(this::step)));
    } else {
      compute(this::step);
    }
  }

  private void meet() {
    Order order = new Order(null, 0, 0, new Claim(true, "a meeting", place.meeting()), null, true);
    call(
        "barrier",
        () -> session.push(order),
        receipt -> {
          place.met(receipt);
          compute(this::step);
        });
  }
}
