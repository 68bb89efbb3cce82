package io.gradwire.internal.call;

import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.SerializedRoundResult;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.nio.file.Path;
import java.util.BitSet;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The state that a reducer keeps between steps: its codec with the residuals, its step count and
 * its recent weights. Checkpoints hold it, and a leaving worker hands it over.
 *
 * <p>The compression's settings may change between two rounds. The <em>spec epoch</em> numbers
 * them: it rises with each step of a warm-up, and with each {@link #changeSpec}.
 *
 * <p>The kind {@code reducer} has a compressor's entries, {@code reducer/steps} (the rounds that
 * determine the warm-up) and {@code reducer/weights} (up to five recent weights as f64). A file
 * adds {@code reducer/rank} and the bit set {@code reducer/members}; the first release did not.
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

  final Layout layout;
  final KernelChoice kernelChoice;
  final Kernels kernels;
  final int rank;
  final int worldSize;
  final PartView gradients;
  final PartView statistics;
  final PartView frozen;
  private final PartView compressed;

  /** Whether gradients are sent as they are, without being encoded into a frame. */
  final boolean uncompressed;

  // These change with the spec.
  String specText;
  StatefulCodec codec;

  private CodecSpec spec;
  private long maxResultBytes;
  private boolean defersGradient;

  /** The spec epoch less the steps of the warm-up that have passed. */
  private int specEpochOffset;

  /** One for each member that has left since the last step. */
  private final Queue<ResidualHandover> residualHandovers = new ConcurrentLinkedQueue<>();

  private long rounds;
  private RecentBatchWeights recentWeights = RecentBatchWeights.NONE;
  private long steps;
  private boolean markedNotFinite;

  /** Names the restored file in the error for ranks that are at different steps. */
  private String restoreHint = "";

  ReducerState(Layout layout, CodecSpec first, KernelChoice kernelChoice, int rank, int worldSize) {
    this.layout = layout;
    this.kernelChoice = kernelChoice;
    this.rank = rank;
    this.worldSize = worldSize;

    uncompressed = first.isUncompressed();
    useCodec(first, first.codec(layout, kernelChoice, worldSize));
    kernels = kernelChoice.open();
    compressed = PartView.of(layout, Layout.Kind.COMPRESSED);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
  }

  private void useCodec(CodecSpec nextSpec, StatefulCodec nextCodec) {
    spec = nextSpec;
    specText = spec.text();
    codec = nextCodec;

    defersGradient = RecentBatchWeights.defersGradient(spec);
    long addendBytes = codec.chunks().stream().mapToLong(chunk -> chunk.maxBytes(0)).sum();
    // N-1 frames are gathered only if they total at most two tensors, or a small fixed allowance.
    maxResultBytes =
        Math.max(
            4 * Float.BYTES * layout.length() + (1 << 20),
            SerializedRoundResult.maxBytes(codec.chunks().size(), addendBytes, worldSize));
  }

  private int specEpoch() {
    return specEpochOffset + warmUpStage(spec, steps);
  }

  /** Returns how many steps of the warm-up have passed. Each has a density of its own. */
  private static int warmUpStage(CodecSpec spec, long step) {
    if (spec instanceof PerLayerSpec perLayer) {
      return perLayer.rules().stream()
          .mapToInt(rule -> warmUpStage(rule.spec(), step))
          .reduce(warmUpStage(perLayer.base(), step), Math::max);
    }
    return spec instanceof SparseSpec sparse ? (int) Math.min(step, sparse.warmup()) : 0;
  }

  /**
   * Uses other settings of the same codec, such as another density or other bits, from this step
   * on. The residuals carry over. It does nothing if the settings are in use already, as on a
   * joiner that has adopted the group's.
   *
   * @throws IllegalArgumentException if the new settings cannot take over the residuals
   */
  void changeSpec(CodecSpec next) {
    if (next.text().equals(specText)) {
      return;
    }
    if (!next.canResume(spec)) {
      throw new IllegalArgumentException(
          next.text()
              + " cannot take over the residuals of "
              + specText
              + "; keep the codec and its momentum");
    }
    StatefulCodec nextCodec = next.codec(layout, kernelChoice, worldSize);
    try {
      copyStateTo(nextCodec);
    } catch (RuntimeException | Error e) {
      nextCodec.close();
      throw e;
    }
    specEpochOffset = specEpoch() + 1 - warmUpStage(next, steps);
    codec.close();
    useCodec(next, nextCodec);
  }

  private void copyStateTo(StatefulCodec target) {
    CheckpointWriter state = new CheckpointWriter(KIND);
    codec.save(state);
    Frame saved = new FrameSpool().write(state);
    try (CheckpointEntryReader in =
        CheckpointEntryReader.of(saved, KIND, "this worker's residual")) {
      target.absorb(in, 1);
    } finally {
      SpooledFrame.release(saved);
    }
  }

  /** Writes the current settings and their epoch, for a joiner's {@link #adoptSpec}. */
  void writeSpec(ByteBuf out) {
    WireReader.writeText(out, specText);
    out.writeIntLE(specEpochOffset);
  }

  void adoptSpec(WireReader in) {
    String text = in.readText();
    try {
      changeSpec(text.equals(specText) ? spec : CodecSpec.parse(text));
    } catch (IllegalArgumentException e) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "cannot join: a member has the compression %.300s, but this worker has %s; use the"
                  + " same spec on every rank",
              text,
              specText));
    }
    specEpochOffset = in.readInt();
  }

  /** See {@link RoundInput#maxResultBytes}. */
  long maxResultBytes() {
    return maxResultBytes;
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
        .with(SignatureField.COMPRESSION, specText)
        .inSpecEpoch(specEpoch());
  }

  /** Returns the factor of this gradient's frame in the mean; see {@link RecentBatchWeights}. */
  double effectiveWeight(double weight, Tensor gradient) {
    return defersGradient
        ? recentWeights.effectiveWeight(
            weight,
            () ->
                RecentBatchWeights.isMostlyResidual(
                    residualSquares(), compressed.view(gradient), kernels))
        : weight;
  }

  long maxBytes() {
    return OVERHEAD_BYTES + codec.maxStateBytes();
  }

  /** The codec, for local updates, which work on its residuals between rounds. */
  public StatefulCodec codec() {
    return codec;
  }

  /** Makes the next round leave this worker out as not finite, whatever its tensor holds. */
  public void markNotFinite() {
    markedNotFinite = true;
  }

  /** Returns and clears the mark of {@link #markNotFinite}. */
  boolean takeNotFiniteMark() {
    boolean marked = markedNotFinite;
    markedNotFinite = false;
    return marked;
  }

  /** See {@link StatefulCodec#residualSumOfSquares}. */
  public double residualSquares() {
    return codec.residualSumOfSquares();
  }

  boolean hasResiduals() {
    return codec.keepsResidual();
  }

  /** Counts a round in which some member, not necessarily this one, had a weight. */
  void recordStep(RoundContributionMetadata own, double weight) {
    steps++;
    if (hasResiduals()
        && (own.contributes() || own.status() == RoundContributionMetadata.Status.NO_WEIGHT)) {
      recentWeights = recentWeights.append(weight);
    }
  }

  /** Adds the state to a checkpoint as live views, so write the checkpoint before the next step. */
  public CheckpointWriter save(CheckpointWriter out) {
    // Skip the handover of a member that took part in the last round: it is part of this
    // checkpoint, and may have saved its residuals itself.
    applyHandovers(rounds);
    codec.save(out);
    return out.put(STEPS, steps).put(WEIGHTS, recentWeights.encode());
  }

  /**
   * Checks that saved state can be restored into this reducer.
   *
   * @throws CheckpointException if the saved state does not match this reducer
   */
  public void requireCompatible(CheckpointEntryReader in) {
    codec.requireCompatible(in);
    if (in.number(STEPS) < 0) {
      throw in.error("its count of steps is negative; restore another checkpoint");
    }
    readRecentWeights(in);
  }

  private static RecentBatchWeights readRecentWeights(CheckpointEntryReader in) {
    return RecentBatchWeights.decode(in.bytes(WEIGHTS))
        .orElseThrow(
            () ->
                in.error(
                    "the example weights of its recent steps are invalid; restore another"
                        + " checkpoint"));
  }

  /** Returns the contents of this rank's own checkpoint file. */
  public CheckpointWriter saveForRank(List<Integer> members) {
    BitSet all = new BitSet();
    members.forEach(all::set);
    return save(new CheckpointWriter(KIND)).put(RANK, rank).put(MEMBERS, all.toByteArray());
  }

  /**
   * Replaces the state with what this rank saved, or throws and leaves it unchanged if the file
   * does not match. A rank that was not a member at the save takes only the step count.
   */
  public void restore(Path file) {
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
    recentWeights = RecentBatchWeights.NONE;
    steps = groupSteps;
    codec.reset();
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
    RecentBatchWeights theirs = readRecentWeights(in);
    recentWeights = recentWeights.median() == 0 ? theirs : recentWeights;
    codec.absorb(
        in,
        (float) (theirs.median() == 0 ? scale : scale * theirs.median() / recentWeights.median()));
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

  void close() {
    codec.close();
    kernels.close();
  }
}
