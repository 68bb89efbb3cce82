package io.gradwire.internal.call;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.wire.SpooledFrame;
import java.nio.file.Path;
import java.util.BitSet;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The state that a reducer keeps between steps and saves in checkpoints: its residuals, its step count and its recent weights. */
public final class ReducerState {
  /** The kind of a checkpoint that holds only a reducer's state. */
  public static final String KIND = "reducer";

  private static final Logger LOG = LoggerFactory.getLogger(ReducerState.class);
  private static final String STEPS = "reducer/steps";
  private static final String WEIGHTS = "reducer/weights";
  private static final String RANK = "reducer/rank";
  private static final String MEMBERS = "reducer/members";
  private static final String SAME_STEP = "restore files of the same step on every rank";

  /** An upper bound for the entries above and the container's header and hash. */
  private static final int OVERHEAD_BYTES = 4096;

  /** The residuals of a member that left, and how many rounds the group had finished by then. */
  private record Bequest(long rounds, Frame residuals) {}

  private final FrameCodec codec;

  /** One for each member that has left since the last step. */
  private final Queue<Bequest> bequests = new ConcurrentLinkedQueue<>();

  private long rounds;

  private Share share = Share.NONE;
  private long steps;

  /** The advice in the error for ranks that are at different steps. */
  private String remedy = SAME_STEP;

  ReducerState(FrameCodec codec) {
    this.codec = codec;
  }

  public long steps() {
    return steps;
  }

  void setSteps(long count) {
    steps = Math.max(0, count);
  }

  /** Adds the step count to what the ranks must agree on. */
  Call describe(Call call) {
    return call.with("the state of step " + steps, remedy);
  }

  Share share() {
    return share;
  }

  long maxBytes() {
    return OVERHEAD_BYTES + codec.maxStateBytes();
  }

  /** See {@link FrameCodec#unsent}. */
  public @Nullable Tensor unsent() {
    return codec.unsent();
  }

  /** See {@link FrameCodec#residualSquares}. */
  public double residualSquares() {
    return codec.residualSquares();
  }

  boolean carriesOver() {
    return codec.carriesOver();
  }

  /** Counts a round in which some member, not necessarily this one, had a weight. */
  void stepped(Offer own, double weight) {
    steps++;
    if (carriesOver() && (own.contributes() || own.status() == Offer.Status.NO_WEIGHT)) {
      share = share.after(weight);
    }
  }

  /** Adds the state to a checkpoint as live views, so write the checkpoint before the next step. */
  public Contents save(Contents out) {
    // Skip the handover of a member that took part in the last round: it is part of this
    // checkpoint, and may have saved its residuals itself.
    takeBequests(rounds);
    codec.save(out);
    return out.put(STEPS, steps).put(WEIGHTS, share.encode());
  }

  /** @throws CheckpointException if the saved state does not match this reducer */
  public void requireFit(Checkpoint in) {
    codec.requireFit(in);
    if (in.number(STEPS) < 0) {
      throw in.refusal("its count of steps is negative; restore another checkpoint");
    }
    shareIn(in);
  }

  private static Share shareIn(Checkpoint in) {
    return Share.decode(in.bytes(WEIGHTS))
        .orElseThrow(
            () ->
                in.refusal(
                    "the example weights of its recent steps are invalid; restore another checkpoint"));
  }

  /** Returns the contents of this rank's own checkpoint file. */
  public Contents saveAs(int rank, List<Integer> members) {
    BitSet all = new BitSet();
    members.forEach(all::set);
    return save(new Contents(KIND)).put(RANK, rank).put(MEMBERS, all.toByteArray());
  }

  /** Replaces the state with what this rank saved, or throws and leaves it unchanged if the file does not match. A rank that was not a member at the save takes only the step count. */
  public void restore(Path file, int rank) {
    try (Checkpoint in = Checkpoint.open(file, KIND)) {
      requireFit(in);
      boolean own = !in.has(RANK) || in.number(RANK) == rank;
      if (!own && BitSet.valueOf(in.bytes(MEMBERS)).get(rank)) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "rank %d saved it, and this is rank %d; give each rank its own file",
                in.number(RANK),
                rank));
      }
      restart(in.number(STEPS));
      if (own) {
        add(in, 1);
      }
      remedy = SAME_STEP + " (rank " + rank + " has restored " + file + ")";
    }
  }

  /** Drops the residuals and recent weights, and adopts the group's step count. */
  public void restart(long groupSteps) {
    for (Bequest each = bequests.poll(); each != null; each = bequests.poll()) {
      SpooledFrame.release(each.residuals);
    }
    share = Share.NONE;
    steps = groupSteps;
    codec.reset();
  }

  /** Whether a checkpoint holds a reducer's state. */
  public static boolean isIn(Checkpoint in) {
    return in.has(STEPS);
  }

  /** Returns the step count of a checkpoint that has passed {@link #requireFit}. */
  public static long stepsIn(Checkpoint in) {
    return in.number(STEPS);
  }

  /** Adds {@code scale} times a rank's saved residuals, rescaled by the ratio of its typical weight to ours. */
  public void add(Checkpoint in, double scale) {
    Share theirs = shareIn(in);
    share = share.usual() == 0 ? theirs : share;
    codec.absorb(
        in, (float) (theirs.usual() == 0 ? scale : scale * theirs.usual() / share.usual()));
  }

  /** Records how many rounds the group has finished, counting all calls. */
  void setRounds(long count) {
    rounds = count;
  }

  void inherit(long leaversRounds, Frame residuals) {
    SpooledFrame.retain(residuals);
    bequests.add(new Bequest(leaversRounds, residuals));
  }

  void takeBequests() {
    takeBequests(Long.MAX_VALUE);
  }

  private void takeBequests(long fromBeforeRounds) {
    for (Iterator<Bequest> all = bequests.iterator(); all.hasNext(); ) {
      Bequest bequest = all.next();
      if (bequest.rounds >= fromBeforeRounds) {
        continue;
      }
      // Invariant: a leaver's residual is added once.
      all.remove();
      try (Checkpoint in = Checkpoint.of(bequest.residuals, KIND, "the residual of a worker that left")) {
        add(in, 1);
      } catch (CheckpointException e) {
        LOG.warn("Continuing without {}", e.getMessage());
      } finally {
        SpooledFrame.release(bequest.residuals);
      }
    }
  }
}
