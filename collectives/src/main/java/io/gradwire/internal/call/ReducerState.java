package io.gradwire.internal.call;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.exchange.SignatureField;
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

/**
 * The state that a reducer keeps between steps and saves in checkpoints: its residuals, its step
 * count and its recent weights.
 */
public final class ReducerState {
  /** The kind of a checkpoint that holds only a reducer's state. */
  public static final String KIND = "reducer";

  private static final Logger LOG = LoggerFactory.getLogger(ReducerState.class);
  private static final String STEPS = "reducer/steps";
  private static final String WEIGHTS = "reducer/weights";
  private static final String RANK = "reducer/rank";
  private static final String MEMBERS = "reducer/members";

  /** An upper bound for the entries above and the container's header and hash. */
  private static final int OVERHEAD_BYTES = 4096;

  /** The residuals of a member that left, and how many rounds the group had finished by then. */
  private record ResidualHandover(long rounds, Frame residuals) {}

  private final GradientAverager averager;

  /** One for each member that has left since the last step. */
  private final Queue<ResidualHandover> residualHandovers = new ConcurrentLinkedQueue<>();

  private long rounds;

  private RecentWeights recentWeights = RecentWeights.NONE;
  private long steps;

  /** Names the restored file in the error for ranks that are at different steps. */
  private String restoreHint = "";

  ReducerState(GradientAverager averager) {
    this.averager = averager;
  }

  public long steps() {
    return steps;
  }

  void setSteps(long count) {
    steps = Math.max(0, count);
  }

  /** Adds the step count, the current spec and its epoch to what the ranks must agree on. */
  CallSignature addToSignature(CallSignature call) {
    return call.with(SignatureField.REDUCER_STEP, steps)
        .withHint(restoreHint)
        .with(SignatureField.COMPRESSION, averager.specText())
        .inSpecEpoch(averager.specEpoch(steps));
  }

  RecentWeights recentWeights() {
    return recentWeights;
  }

  long maxBytes() {
    return OVERHEAD_BYTES + averager.codec().maxStateBytes();
  }

  /** See {@link StatefulCodec#sparseResidual}. */
  public @Nullable Tensor unsent() {
    return averager.codec().sparseResidual();
  }

  /** See {@link StatefulCodec#residualSumOfSquares}. */
  public double residualSquares() {
    return averager.codec().residualSumOfSquares();
  }

  boolean hasResiduals() {
    return averager.codec().keepsResidual();
  }

  /** Counts a round in which some member, not necessarily this one, had a weight. */
  void recordStep(RoundContribution own, double weight) {
    steps++;
    if (hasResiduals()
        && (own.contributes() || own.status() == RoundContribution.Status.NO_WEIGHT)) {
      recentWeights = recentWeights.append(weight);
    }
  }

  /** Adds the state to a checkpoint as live views, so write the checkpoint before the next step. */
  public CheckpointWriter save(CheckpointWriter out) {
    // Skip the handover of a member that took part in the last round: it is part of this
    // checkpoint, and may have saved its residuals itself.
    applyHandovers(rounds);
    averager.codec().save(out);
    return out.put(STEPS, steps).put(WEIGHTS, recentWeights.encode());
  }

  /**
   * Checks that saved state can be restored into this reducer.
   *
   * @throws CheckpointException if the saved state does not match this reducer
   */
  public void requireCompatible(CheckpointEntryReader in) {
    averager.codec().requireCompatible(in);
    if (in.number(STEPS) < 0) {
      throw in.error("its count of steps is negative; restore another checkpoint");
    }
    readRecentWeights(in);
  }

  private static RecentWeights readRecentWeights(CheckpointEntryReader in) {
    return RecentWeights.decode(in.bytes(WEIGHTS))
        .orElseThrow(
            () ->
                in.error(
                    "the example weights of its recent steps are invalid; restore another"
                        + " checkpoint"));
  }

  /** Returns the contents of this rank's own checkpoint file. */
  public CheckpointWriter saveForRank(int rank, List<Integer> members) {
    BitSet all = new BitSet();
    members.forEach(all::set);
    return save(new CheckpointWriter(KIND)).put(RANK, rank).put(MEMBERS, all.toByteArray());
  }

  /**
   * Replaces the state with what this rank saved, or throws and leaves it unchanged if the file
   * does not match. A rank that was not a member at the save takes only the step count.
   */
  public void restore(Path file, int rank) {
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, KIND)) {
      requireCompatible(in);
      boolean isOwnFile = !in.has(RANK) || in.number(RANK) == rank;
      if (!isOwnFile && BitSet.valueOf(in.bytes(MEMBERS)).get(rank)) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "rank %d saved it, and this is rank %d; give each rank its own file",
                in.number(RANK),
                rank));
      }
      resetToStep(in.number(STEPS));
      if (isOwnFile) {
        addResiduals(in, 1);
      }
      restoreHint = " (rank " + rank + " has restored " + file + ")";
    }
  }

  /** Drops the residuals and recent weights, and adopts the group's step count. */
  public void resetToStep(long groupSteps) {
    for (ResidualHandover each = residualHandovers.poll();
        each != null;
        each = residualHandovers.poll()) {
      SpooledFrame.release(each.residuals);
    }
    recentWeights = RecentWeights.NONE;
    steps = groupSteps;
    averager.codec().reset();
  }

  /** Whether a checkpoint holds a reducer's state. */
  public static boolean isStoredIn(CheckpointEntryReader in) {
    return in.has(STEPS);
  }

  /** Returns the step count of a checkpoint that has passed {@link #requireCompatible}. */
  public static long stepsIn(CheckpointEntryReader in) {
    return in.number(STEPS);
  }

  /**
   * Adds {@code scale} times a rank's saved residuals, rescaled by the ratio of its typical weight
   * to ours.
   */
  public void addResiduals(CheckpointEntryReader in, double scale) {
    RecentWeights theirs = readRecentWeights(in);
    recentWeights = recentWeights.median() == 0 ? theirs : recentWeights;
    averager
        .codec()
        .absorb(
            in,
            (float)
                (theirs.median() == 0 ? scale : scale * theirs.median() / recentWeights.median()));
  }

  /** Records how many rounds the group has finished, counting all calls. */
  void setRounds(long count) {
    rounds = count;
  }

  void acceptHandover(long leaverRounds, Frame residuals) {
    SpooledFrame.retain(residuals);
    residualHandovers.add(new ResidualHandover(leaverRounds, residuals));
  }

  void applyHandovers() {
    applyHandovers(Long.MAX_VALUE);
  }

  private void applyHandovers(long roundLimit) {
    for (Iterator<ResidualHandover> all = residualHandovers.iterator(); all.hasNext(); ) {
      ResidualHandover residualHandover = all.next();
      if (residualHandover.rounds >= roundLimit) {
        continue;
      }
      // Invariant: a leaver's residual is added once.
      all.remove();
      try (CheckpointEntryReader in =
          CheckpointEntryReader.of(
              residualHandover.residuals, KIND, "the residual of a worker that left")) {
        addResiduals(in, 1);
      } catch (CheckpointException e) {
        LOG.warn("Continuing without {}", e.getMessage());
      } finally {
        SpooledFrame.release(residualHandover.residuals);
      }
    }
  }
}
