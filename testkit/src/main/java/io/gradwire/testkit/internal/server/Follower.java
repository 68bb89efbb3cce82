package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Violation;
import java.util.Arrays;
import java.util.SplittableRandom;

/** A simulated worker that holds its own model, as a replica under sync does, and so needs every round. If it starts late it fetches a member's snapshot, replays the rounds since, and registers. If it is dropped it replays the rounds that it missed. */
final class Follower extends Worker {
  /** The version of this worker's model. */
  private long version = Want.NONE;

  /** Whether a snapshot has expired before it could be used, so that the rounds must wait for the next one. */
  private boolean holds;

  /** The version of a snapshot that this worker was asked for and has not uploaded yet. */
  private long owed = Want.NONE;

  Follower(Cluster cluster, Host host, int rank) {
    super(cluster, host, rank);
  }

  @Override
  void begin() {
    if (session.foundAtWork()) {
      fetchState();
    } else {
      found();
    }
  }

  private void found() {
    call(
        "join",
        session::join,
        founder -> {
          if (founder) {
            version = session.clock();
            note("starts the job at version " + version);
            compute(this::step);
          } else {
            rest(this::fetchState);
          }
        });
  }

  /** Returns reproducible bytes that stand for a member's state at a version. */
  private byte[] state(long at, boolean snapshot) {
    byte[] bytes = new byte[scenario.large() ? 300_000 : 100];
    new SplittableRandom(2 * at + (snapshot ? 1 : 0)).nextBytes(bytes);
    return bytes;
  }

  private void check(Session.Handout handout, boolean snapshot) {
    Frame bytes = handout.bytes();
    Violation.unless(
        bytes != null && Arrays.equals(bytes.toByteArray(), state(handout.version(), snapshot)),
        () -> this + " got a blob that nobody stored at version " + handout.version());
  }

  private void fetchState() {
    long sinceNs = host.fabric.timeline.nowNs();
    call(
        "get",
        () -> session.get(Want.NONE, holds),
        handout -> {
          if (handout.status() == Reply.Status.NOBODY) {
            if (cluster.isCalmSince(sinceNs)) {
              cluster.marshal.waitedInVain(this, sinceNs);
            }
            found();
          } else if (handout.status() == Reply.Status.OK) {
            check(handout, true);
            version = handout.version();
            note("has the state of version " + version + (holds ? ", and blocks the rounds" : ""));
            after(random.nextLong(2 * scenario.computeNs()), () -> follow(0, this::enter));
          } else {
            holds = true;
            fetchState();
          }
        });
  }

  private void follow(long until, Runnable next) {
    call(
        "follow",
        () -> session.follow(version, until),
        reached -> {
          if (reached == Want.NONE) {
            holds = true;
            rest(this::fetchState);
            return;
          }
          float[] mean = tally.blank();
          while (version < reached) {
            version++;
            judge.replayed(this, session.replay(version, Tensor.wrap(mean)), mean);
          }
          next.run();
        });
  }

  private void enter() {
    call("enter", () -> session.enter(true), clock -> follow(clock, () -> entered(clock)));
  }

  private void entered(long clock) {
    call(
        "check",
        session::isAwaited,
        awaited -> {
          if (awaited && version == clock) {
            note("joins at version " + version);
            compute(random.nextInt(place.isSteady() ? 6 : 2) == 0 ? this::stray : this::step);
          } else {
            enter();
          }
        });
  }

  private void step() {
    push("step " + version);
  }

  /** Makes a different call from the members, like a replica that joins just as they end an epoch. */
  private void stray() {
    note("makes a mismatched call");
    cluster.strays(this);
    push("another call");
  }

  private void push(String claim) {
    push(new Claim(false, claim, new byte[] {(byte) version}), tally.blank(), false, this::stepped);
  }

  private void stepped(Pushed receipt) {
    if (receipt.dropped() != null) {
      note("was dropped");
      enter();
      return;
    }
    Violation.unless(
        receipt.version() == version + 1,
        () -> this + " went from version " + version + " to " + receipt.version());
    Violation.unless(
        receipt.notes().values().stream()
            .anyMatch(note -> Arrays.equals(note, new byte[] {(byte) version})),
        () -> this + " got no note of the round after version " + version);
    version++;
    boolean first = receipt.errand() == Reply.Errand.DONATE_FIRST;
    if (first || (receipt.errand() == Reply.Errand.DONATE && owed == Want.NONE)) {
      owed = version;
    }
    if (first || (owed != Want.NONE && random.nextInt(3) == 0)) {
      long at = owed;
      owed = Want.NONE;
      put(at, true);
    } else if (version % scenario.meetsEvery() == 0 && random.nextBoolean()) {
      put(version, false);
    } else if (version % scenario.meetsEvery() == 1 && version > 1) {
      get(version - 1);
    } else {
      compute(this::step);
    }
  }

  private void put(long at, boolean snapshot) {
    call(
        "put",
        () -> session.put(at, snapshot, Bodies.of(state(at, snapshot))),
        unused -> compute(this::step));
  }

  private void get(long at) {
    call(
        "get",
        () -> session.get(at, false),
        handout -> {
          if (handout.status() != Reply.Status.GONE) {
            Violation.unless(
                handout.version() == at, () -> this + " got the blob of another version");
            check(handout, false);
          }
          compute(this::step);
        });
  }
}
