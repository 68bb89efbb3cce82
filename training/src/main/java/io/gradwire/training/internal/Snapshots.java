package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.group.Errands;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.run.Handle;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Both sides of joining through parameter servers that only average gradients, and so hold no model. A member uploads a snapshot to the first server, and the joiner loads it and replays the rounds since. */
final class Snapshots {

  private static final Logger LOG = LoggerFactory.getLogger(Snapshots.class);
  private static final String KIND = "served snapshot";
  private static final String STEPS = "snapshot/steps";

  /** A joiner at most this many rounds behind becomes a member, and the rounds then wait for it. */
  private static final int NEAR_ROUNDS = 2;

  /** After this many replays a joiner becomes a member however far behind it is. */
  private static final int MAX_CHASES = 8;

  private final ServedModel served;
  private final Handle handle;
  private final ModelState model;
  private final FrameSpool spool = new FrameSpool();
  private final Errands donations = new Errands();
  private CompletableFuture<?> donation = CompletableFuture.completedFuture(null);

  /** The number of rounds that the model includes, or {@link Want#NONE} if it is not the group's model. */
  private long version = Want.NONE;

  /** How many of those rounds had a contributor. */
  private long steps;

  /** Whether the group is to pause from the next snapshot on, since its rounds would outrun the transfer. */
  private boolean holds;

  Snapshots(ServedModel served, ModelState model, boolean dense) {
    this.served = served;
    this.model = model;
    handle = served.handle();
    holds = dense;
  }

  long version() {
    return version;
  }

  long steps() {
    return steps;
  }

  /** Records that the model includes exactly the rounds before a version. */
  void levelAt(long next, long nextSteps) {
    version = next;
    steps = nextSteps;
  }

  void forget() {
    version = Want.NONE;
    holds = true;
  }

  /** Uploads a snapshot if the server's last reply asked for one. Call it between two rounds. */
  void donate(Reply.Errand errand) {
    if (errand == Reply.Errand.NONE || (errand == Reply.Errand.DONATE && !donation.isDone())) {
      return;
    }
    Contents contents = new Contents(KIND).put(STEPS, steps);
    new JoinerState(model).save(contents);
    Frame bytes;
    try {
      bytes = spool.write(contents);
    } catch (UncheckedIOException e) {
      LOG.warn("Rank {} cannot send its model to a joining worker, since {}", served.rank(), e.getMessage());
      return;
    }
    long label = version;
    Function<Session, CompletableFuture<Boolean>> put =
        session ->
            session
                .put(label, true, bytes)
                .thenApply(
                    unused -> {
                      SpooledFrame.release(bytes);
                      return true;
                    });
    if (errand == Reply.Errand.DONATE_FIRST) {
      handle.call("donate", put);
      return;
    }
    donation =
        donations.submit(
            () -> {
              try (Handle side = served.beside()) {
                return side.call("donate", put);
              } catch (GradwireException | IllegalStateException e) {
                LOG.info(
                    "A snapshot has not reached its server, which will ask again: {}",
                    e.getMessage());
                return false;
              }
            });
  }

  /** Loads a member's snapshot. Returns false if there is no member. */
  boolean fetch() {
    while (true) {
      handle.call("join", session -> session.rest().thenApply(unused -> true));
      Session.Handout handout = handle.call("join", session -> session.get(Want.NONE, holds));
      Frame bytes = handout.bytes();
      if (bytes != null) {
        try (Checkpoint in = Checkpoint.of(bytes, KIND, "a member's snapshot")) {
          new JoinerState(model).load(in);
          levelAt(handout.version(), Math.max(0, in.number(STEPS)));
        }
        return true;
      } else if (handout.status() == Reply.Status.NOBODY) {
        return false;
      }
      holds = true;
    }
  }

  /** Replays the missed rounds and becomes a member. Returns false if that needs a new snapshot. */
  boolean enter() {
    for (int chases = 0; chases < MAX_CHASES; chases++) {
      long before = version;
      if (!replay(0, Long.MAX_VALUE)) {
        return false;
      } else if (version - before <= NEAR_ROUNDS) {
        break;
      }
    }
    long clock = handle.call("join", session -> session.enter(true));
    while (version < clock) {
      long before = version;
      if (!replay(clock, clock)) {
        return false;
      } else if (version == before) {
        clock = handle.call("join", session -> session.enter(true));
      }
    }
    return version == clock;
  }

  private boolean replay(long until, long atMost) {
    long from = version;
    long reached =
        from == Want.NONE ? from : handle.call("join", session -> session.follow(from, until));
    while (version < Math.min(reached, atMost)) {
      long next = version + 1;
      Pushed round = handle.with("join", session -> session.replay(next, model.gradient()));
      if (!apply(round)) {
        return false;
      }
      levelAt(next, steps + (round.contributors().isEmpty() ? 0 : 1));
    }
    return reached != Want.NONE;
  }

  private boolean apply(Pushed round) {
    // A round that every member skipped has no annotation.
    for (byte[] bytes : round.notes().values().stream().limit(1).toList()) {
      Remark remark = Remark.decode(bytes);
      if (remark.occasion() == Remark.Occasion.OTHER) {
        return false;
      }
      model.takeCounts(remark.position());
      if (remark.occasion() == Remark.Occasion.REDUCE && remark.note().length > 0) {
        model.hyperparameters().adopt(remark.note());
      }
      if (remark.occasion() == Remark.Occasion.SYNC
          && Arrays.equals(remark.note(), new byte[] {1})) {
        model.countEpoch(true);
      }
    }
    model.apply(round);
    return true;
  }

  /** Call it after closing the client, which ends a running upload. */
  void close() {
    donations.close(Duration.ofSeconds(5));
  }
}
