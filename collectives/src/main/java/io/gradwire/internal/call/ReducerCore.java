package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.protocol.TransferableState;
import io.gradwire.internal.snapshot.SnapshotSize;
import io.gradwire.internal.wire.WireReader;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.SortedMap;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * The non-blocking core of one reducer: it builds the call for each step and flush, holds the state
 * between them, and brings a joiner's copy up to date.
 */
public final class ReducerCore {
  private final String name;
  private final StaleWeightGuard staleWeightGuard;
  private final FlushRounds flush;

  /** Holds the compression that the reducer was opened with, as a joiner opens it too. */
  private final CallSignature signature;

  private final ReducerState state;
  private final NonFiniteCounter nonFiniteCounter = new NonFiniteCounter();
  private @Nullable ReplicatedState model;
  private SnapshotSize modelSize = SnapshotSize.EMPTY;
  private @Nullable CheckpointWrittenVote saveVote;
  private @Nullable TrainedSampleCounter sampleCounter;
  private volatile long maxBytes;

  /**
   * 0 if the latest round is a step, and otherwise the number of its flush slice, counted from 1.
   */
  private int flushSliceNumber;

  /** The ranks that have joined the group since this reducer's last round. */
  private final SortedSet<Integer> newlyJoined;

  /**
   * Whether the next gradient may date from before this worker caught up. That holds even if it
   * joined during another call.
   */
  private boolean nextGradientStale;

  ReducerCore(
      String name,
      ReducerState state,
      StaleWeightGuard staleWeightGuard,
      SortedSet<Integer> newlyJoined) {
    this.name = name;
    this.state = state;
    this.staleWeightGuard = staleWeightGuard;
    this.newlyJoined = newlyJoined;
    flush = new FlushRounds(name, state);
    signature =
        CallSignature.of("reduce \"" + name + "\"")
            .with(SignatureField.COMPRESSION, state.specText)
            .with(state.layout);
    updateMaxBytes();
  }

  public String name() {
    return name;
  }

  public ReducerState state() {
    return state;
  }

  @Nullable ReplicatedState model() {
    return model;
  }

  /**
   * Sets the model that this reducer's results are applied to, so that joiners receive a copy of
   * it.
   */
  public void attachModel(ReplicatedState shared) {
    model = shared;
    modelSize = shared.size();
    updateMaxBytes();
  }

  private void updateMaxBytes() {
    long stateBytes = state.maxBytes() + modelSize.totalBytes();
    maxBytes = Math.max(stateBytes, state.maxResultBytes());
  }

  /** See {@link ReducerState#changeSpec}. */
  public void changeCompression(Compression compression) {
    state.changeSpec(CodecSpec.parse(compression.toString()));
    updateMaxBytes();
  }

  private void adoptSpec(WireReader in) {
    state.adoptSpec(in);
    updateMaxBytes();
  }

  /**
   * Makes every step report whether this worker has saved a checkpoint, and count the members that
   * have.
   */
  public void setSaveVote(CheckpointWrittenVote vote) {
    saveVote = vote;
  }

  /** Makes every step carry the number of samples that each member has trained on for it. */
  public void setSampleCounter(TrainedSampleCounter counter) {
    sampleCounter = counter;
  }

  SnapshotSize modelSize() {
    return modelSize;
  }

  /** See {@link TransferableState#maxBytes}. */
  long maxBytes() {
    return maxBytes;
  }

  public void checkArguments(Tensor gradient, double weight) {
    PartView.requireLength(state.layout, gradient);
    SegmentedTensor.requireWritable(gradient);
    RoundContributionMetadata.requireWeight(weight);
  }

  /**
   * Returns the call for one step. The arguments must have passed {@link #checkArguments}.
   *
   * @param clippingRanks how many ranks share the clipping limit
   * @param extraFacts adds further facts that the ranks must agree on. It is applied after this
   *     worker has caught up.
   */
  public CollectiveOp step(
      Tensor gradient, double weight, int clippingRanks, UnaryOperator<CallSignature> extraFacts) {
    flushSliceNumber = 0;
    return new StepRound(gradient, weight, clippingRanks)
        .withExtraFacts(call -> extraFacts.apply(state.addToSignature(call)));
  }

  public List<FlushRounds.Slice> flushSlices() {
    return flush.slices();
  }

  /** Makes one of the {@link FlushRounds}, of arguments that have been checked. */
  public CollectiveOp flush(FlushRounds.Slice slice, Tensor whole, double weight) {
    flushSliceNumber = slice.index() + 1;
    return flush.round(slice, whole, weight, () -> nextGradientStale);
  }

  /**
   * Throws on every rank if some rank has had too many non-finite gradients in a row. The group
   * stays usable.
   */
  public void countNotFinite(Round round) {
    nonFiniteCounter.count(signature.title(), round);
  }

  /**
   * A worker that has just joined does not vote: it may have saved at another step, before it was
   * evicted.
   */
  private static boolean isCurrent(RoundContributionMetadata contribution) {
    return contribution.status() != RoundContributionMetadata.Status.STALE;
  }

  private static void countSaveVotes(
      CheckpointWrittenVote vote, RoundResult result, RoundContributionMetadata own) {
    int saved = 0;
    int notSaved = 0;
    for (RoundContributionMetadata contribution : result.contributions()) {
      if (isCurrent(own) && isCurrent(contribution)) {
        saved += contribution.saved() ? 1 : 0;
        notSaved += contribution.saved() ? 0 : 1;
      }
    }
    // Invariant: a member whose save failed does not count as having saved.
    vote.onVotesCounted(saved, notSaved);
  }

  /** A round in which no member has a weight is followed by a barrier, which ends any pause. */
  private static TrainedSampleCounter.RoundCounts countSamples(RoundResult result, boolean isStep) {
    SortedMap<Integer, Integer> trained = new TreeMap<>();
    Set<Integer> joined = new TreeSet<>();
    boolean anyWaits = false;
    for (int member = 0; member < result.ranks().size(); member++) {
      RoundContributionMetadata contribution = result.contributions().get(member);
      trained.put(result.ranks().get(member), Math.max(0, contribution.samples()));
      anyWaits |= contribution.samples() == TrainedSampleCounter.WAITING;
      if (!isCurrent(contribution)) {
        joined.add(result.ranks().get(member));
      }
    }
    return new TrainedSampleCounter.RoundCounts(trained, joined, anyWaits && isStep);
  }

  private final class StepRound extends GradientRound {
    StepRound(Tensor gradient, double weight, int clippingRanks) {
      super(signature.with(gradient), name, state, gradient, weight, clippingRanks);
    }

    @Override
    public RoundInput prepare(boolean stale) {
      boolean withheld = staleWeightGuard.withholdsGradient(name, weight) || stale;
      state.applyHandovers();
      // Invariant: a stale gradient is not contributed.
      return super.prepare(withheld || nextGradientStale);
    }

    @Override
    RoundContributionMetadata announcedContribution() {
      RoundContributionMetadata counted =
          sampleCounter != null && isCurrent(contribution)
              ? contribution.withSamples(sampleCounter.announce(weight > 0))
              : contribution;
      return saveVote != null && saveVote.castVote() && isCurrent(contribution)
          ? counted.withSavedFlag()
          : counted;
    }

    @Override
    void complete(RoundResult result) {
      super.complete(result);
      // Ranks end an epoch with a round in which nobody has a weight. That must not advance the
      // warm-up or the recent weights.
      boolean isStep =
          result.contributions().stream()
              .anyMatch(each -> each.status() != RoundContributionMetadata.Status.NO_WEIGHT);
      if (isStep) {
        state.recordStep(contribution, weight);
      }
      if (sampleCounter != null) {
        sampleCounter.onRoundFinished(countSamples(result, isStep));
      }
      if (saveVote != null) {
        countSaveVotes(saveVote, result, contribution);
      }
      nextGradientStale = false;
      staleWeightGuard.onReduced(name);
    }

    @Override
    List<Integer> joinedRanks(RoundResult result) {
      List<Integer> joined = newlyJoined.stream().filter(result.ranks()::contains).toList();
      newlyJoined.clear();
      return joined;
    }
  }

  /**
   * Encodes the model's position in the running round and the kind of that round, for {@link
   * #replay} on a joiner.
   */
  byte[] position() {
    byte[] position = requireNonNull(model).position();
    return WireReader.encode(
        out -> {
          WireReader.writeBytes(
              out.writeIntLE(flushSliceNumber).writeLongLE(state.steps()), position);
          state.writeSpec(out);
        });
  }

  void replay(byte[] position, RoundResult result) {
    ReplicatedState shared = requireNonNull(model);
    WireReader in = WireReader.of(position);
    int slice = in.readInt();
    state.setSteps(in.readLong());
    shared.setPosition(in.readBytes());
    adoptSpec(in);
    if (slice != 0) {
      flush.replay(slice - 1, result, shared);
      return;
    }
    shared.apply(new GradientRound(signature, name, state, shared.gradient(), 0, 1).replay(result));
  }

  /**
   * Encodes the join ticket: the state that is the same on all members, which a joiner needs for
   * its next call.
   */
  byte[] ticket() {
    ReplicatedState shared = model;
    return WireReader.encode(
        out -> {
          out.writeBoolean(shared != null).writeLongLE(state.steps());
          state.writeSpec(out);
          nonFiniteCounter.write(out);
          WireReader.writeBytes(out, sampleCounter == null ? new byte[0] : sampleCounter.ticket());
          if (shared != null) {
            WireReader.writeBytes(out.writeLongLE(shared.checksum()), shared.position());
          }
        });
  }

  void dropResiduals() {
    state.resetToStep(0);
    nextGradientStale = true;
  }

  static boolean hasModel(byte[] ticket) {
    return WireReader.of(ticket).readBoolean();
  }

  void applyTicket(byte[] ticket) {
    WireReader in = WireReader.of(ticket);
    in.skip(1);
    state.setSteps(in.readLong());
    adoptSpec(in);
    nonFiniteCounter.read(in);
    byte[] dataPosition = in.readBytes();
    if (sampleCounter != null) {
      sampleCounter.applyTicket(dataPosition);
    }
    if (model != null) {
      nextGradientStale = true;
      long checksum = in.readLong();
      model.setPosition(in.readBytes());
      if (model.checksum() != checksum) {
        throw new MismatchException(
            String.format(
                Locale.ROOT,
                "cannot join: after the group's updates, the weights of \"%s\" have the checksum"
                    + " %08x here and %08x on a member; change weights only through the replica,"
                    + " and use one kind of processor if the optimizer rounds differently on"
                    + " another",
                name,
                model.checksum(),
                checksum));
      }
    }
  }

  void close() {
    state.close();
    flush.close();
  }
}
