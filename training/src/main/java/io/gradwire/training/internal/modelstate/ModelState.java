package io.gradwire.training.internal.modelstate;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.data.SampleTracker;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The state that all replicas of a model keep equal: the weights, the optimizer's state and
 * hyperparameters, and the <i>position</i>, which is the step, the epoch and the batches
 * accumulated so far. Every strategy works on one.
 */
public final class ModelState implements GroupCheckpointer.LineageStore, AutoCloseable {
  private static final int STEPS_BETWEEN_CHECKS = 16;
  public static final int POSITION_BYTES = 4 * Long.BYTES + Integer.BYTES;
  private static final long UNCHECKED = -1;

  private final ModelAdapter adapter;
  private final Kernels kernels;
  private final ReplicaOptions options;
  private final GradientAccumulator accumulator;
  private final HyperparameterTracker hyperparameterTracker;
  private final SampleTracker samples;

  private long step;
  private volatile long epoch;

  /**
   * The epochs of the program's own loop, which are behind if this worker joined after the first.
   */
  private volatile long programEpochs;

  private volatile boolean programReadsCounts;

  /**
   * The batches since the last update. The framework has applied its weight constraints after each.
   */
  private int batches;

  /**
   * The weights' checksum before those batches, or {@link #UNCHECKED} if this round does not
   * compare it.
   */
  private long roundChecksum = UNCHECKED;

  /**
   * The model's epoch counter when the last epoch ended, or -1 once a batch has followed. The
   * framework increments its counter only after it has called its listeners.
   */
  private long modelEpochAtLastEnd = -1;

  private @Nullable Round lastRound;
  private int replacements;

  /** Volatile because a background round may set it. */
  private volatile RunLineage lineage = RunLineage.newRun();

  public ModelState(WorkerContext worker, ModelAdapter adapter, ReplicaOptions options) {
    this.adapter = adapter;
    this.options = options;
    hyperparameterTracker = new HyperparameterTracker(adapter);
    step = adapter.stepCount();
    epoch = adapter.epochCount().orElse(0);
    programEpochs = epoch;
    WorkerSettings settings = worker.settings();
    List<Integer> allRanks = IntStream.range(0, settings.size()).boxed().toList();
    samples =
        new SampleTracker(worker.rank(), settings.isElastic() ? List.of() : allRanks, step, epoch);
    kernels = worker.settings().kernels().open();
    accumulator = new GradientAccumulator(kernels);
  }

  public ModelAdapter adapter() {
    return adapter;
  }

  public ReplicaOptions options() {
    return options;
  }

  /** The kernels of the training thread. */
  public Kernels kernels() {
    return kernels;
  }

  public GradientAccumulator accumulator() {
    return accumulator;
  }

  public SampleTracker samples() {
    return samples;
  }

  public ModelStateSerializer entries() {
    return new ModelStateSerializer(this);
  }

  /** Records that the program has read the step or epoch, so its loop may be following those. */
  public void markCountsRead() {
    programReadsCounts = true;
  }

  /** Whether the program's loop is behind the group's epoch, and has never read the counts. */
  public boolean isProgramBehind() {
    return !programReadsCounts && programEpochs < epoch;
  }

  public long step() {
    return step;
  }

  public long epoch() {
    return epoch;
  }

  /** The framework's own epoch counter, or the replica's if it has none. */
  public long frameworkEpoch() {
    return adapter.epochCount().orElse(epoch);
  }

  @Override
  public RunLineage lineage() {
    return lineage;
  }

  @Override
  public void setLineage(RunLineage next) {
    lineage = next;
  }

  /** Identifies this model, so that it continues its run if it is attached again. */
  public ClosedRunRegistry.ModelId id() {
    return new ClosedRunRegistry.ModelId(List.of(layout()), adapter.modelObject(), step);
  }

  public int batches() {
    return batches;
  }

  public Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  public Layout layout() {
    return adapter.layout();
  }

  public Tensor weights() {
    return adapter.weights();
  }

  public Tensor optimizerState() {
    return adapter.optimizerState();
  }

  public void onOverwritten() {
    adapter.onOverwritten();
  }

  /**
   * Sets the model's step counter, and takes the weights' checksum if this batch starts a round
   * that compares it.
   */
  public void beginBatch() {
    beginLocalBatch();
    if (batches == 0) {
      roundChecksum = step % STEPS_BETWEEN_CHECKS == 0 ? checksum() : UNCHECKED;
    }
  }

  /**
   * Like {@link #beginBatch} without the checksum, for a worker whose weights differ from the
   * others'.
   */
  public void beginLocalBatch() {
    modelEpochAtLastEnd = -1;
    adapter.refresh();
    adapter.setCounts(step, frameworkEpoch());
  }

  /** Keeps the gradient of a batch for a later step, and leaves the framework a zero update. */
  public void accumulateBatch(double examples) {
    accumulator.add(gradient(), examples);
    batches++;
    clearGradient();
  }

  /**
   * Overwrites the gradient with the mean over its own examples, which may be 0, and the
   * accumulated ones. Returns the number of all those examples.
   */
  public double mergeAccumulated(double examples) {
    return accumulator.drainInto(gradient(), examples);
  }

  public void clearGradient() {
    kernels.clear(gradient());
  }

  /**
   * Drops what was computed from the old model, once a peer's or a checkpoint's has replaced it.
   */
  void onReplaced() {
    accumulator.clear();
    replacements++;
  }

  /**
   * No round has counted a checkpoint's accumulated batches, so a schedule hands them out again.
   */
  public void dropAccumulatedIfAssigned() {
    if (!samples.hasSchedule()) {
      return;
    }
    accumulator.clear();
    batches = 0;
  }

  /** How often the model has been replaced. */
  public int replacements() {
    return replacements;
  }

  /**
   * Counts an epoch. Pass {@code alsoInModel} if the framework does not see this epoch end, and so
   * will not count it.
   */
  @SuppressWarnings("NonAtomicVolatileUpdate") // One thread writes.
  public void countEpoch(boolean alsoInModel) {
    epoch++;
    samples.startEpoch(epoch, step);
    OptionalLong counted = adapter.epochCount();
    modelEpochAtLastEnd = counted.orElse(-1);
    if (counted.isEmpty()) {
      adapter.setCounts(step, epoch);
    } else if (alsoInModel) {
      adapter.setCounts(step, counted.getAsLong() + 1);
    }
    if (!alsoInModel) {
      programEpochs++;
    }
  }

  /** Called when the framework is about to count an epoch that the model's counter includes. */
  public void uncountFrameworkEpoch() {
    OptionalLong counted = adapter.epochCount();
    if (counted.isPresent()) {
      modelEpochAtLastEnd = counted.getAsLong() - 1;
      adapter.setCounts(step, modelEpochAtLastEnd);
    }
  }

  /** Adds the step, the epoch and any checksum to the signature that the ranks must agree on. */
  public CallSignature addPosition(CallSignature call) {
    CallSignature positioned =
        samples.addPlan(call.with(SignatureField.STEP_AND_EPOCH, step, frameworkEpoch()));
    return roundChecksum == UNCHECKED ? positioned : addChecksum(positioned, roundChecksum);
  }

  public CallSignature addChecksum(CallSignature call, long checksum) {
    return call.with(SignatureField.WEIGHTS_CHECKSUM, checksum, step);
  }

  /** Whether some rank had a batch. A round in which none has ends an epoch, and is no step. */
  public static boolean isStep(Round round) {
    return !round.contributors().isEmpty()
        || round.leftOut().values().stream().anyMatch(reason -> reason != Round.Reason.NO_WEIGHT);
  }

  /**
   * Turns the round's mean gradient into the update, and counts the step. If the round had no
   * contributor, the update is zero and the optimizer is not run.
   */
  public void finishStep(Round round) {
    skipBatches(options.batchesPerRound() - 1 - batches);
    // A sharded step has run its own optimizer.
    if (!round.contributors().isEmpty() && options.shardedWeights().isEmpty()) {
      adapter.runOptimizer(round);
    }
    lastRound = round;
    batches = 0;
    step++;
  }

  /** Does to the weights what the framework would have done in batches that this rank lacked. */
  private void skipBatches(int count) {
    for (int i = 0; i < count; i++) {
      adapter.applyConstraints();
    }
  }

  /** Whether every element of the gradient is within a limit and is not NaN. */
  public boolean isGradientWithin(double limit) {
    PartView unfrozen =
        PartView.of(
            adapter.layout(), Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    return kernels.maxMagnitude(unfrozen.view(adapter.gradient())) <= limit;
  }

  /** Counts a step without running the optimizer. */
  public void skipStep() {
    batches = 0;
    step++;
  }

  public void apply(Round round) {
    if (isStep(round)) {
      finishStep(round);
      adapter.applyPendingUpdate();
      adapter.setCounts(step, frameworkEpoch());
    }
  }

  /** What the ranks must agree on in order to train together. */
  public CallSignature describe() {
    return hyperparameterTracker.describe(describeStructure());
  }

  /** The part of {@link #describe} that no rank can adopt from another. */
  public CallSignature describeStructure() {
    CallSignature structure =
        CallSignature.of("attach")
            .with(adapter.layout())
            .with(adapter.weights())
            .with(SignatureField.COMPRESSION, options.compression())
            .with(SignatureField.BATCHES_PER_ROUND, options.batchesPerRound());
    return options
        .shardedWeights()
        .map(spec -> structure.with(SignatureField.SHARDED_WEIGHTS, spec))
        .orElseGet(() -> structure.with(SignatureField.WHOLE_WEIGHTS));
  }

  public HyperparameterTracker hyperparameterTracker() {
    return hyperparameterTracker;
  }

  public Tensor gradient() {
    return adapter.gradient();
  }

  public long checksum() {
    return kernels.crc32c(adapter.weights());
  }

  public byte[] position() {
    return position(frameworkEpoch());
  }

  byte[] position(long modelEpoch) {
    return ByteBuffer.allocate(POSITION_BYTES)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(step)
        .putLong(epoch)
        .putLong(modelEpoch)
        .putLong(roundChecksum)
        .putInt(batches)
        .array();
  }

  public void moveTo(byte[] position) {
    int before = batches;
    setPosition(position);
    skipBatches(batches - before);
  }

  /**
   * Adopts the step and epoch of another member's position, and keeps this worker's accumulated
   * batches.
   */
  public void adoptCounts(byte[] position) {
    int ownBatches = batches;
    long ownChecksum = roundChecksum;
    setPosition(position);
    batches = ownBatches;
    roundChecksum = ownChecksum;
  }

  /** Adopts another worker's step and epoch, and drops the accumulated batches. */
  public void setCounts(long nextStep, long nextEpoch, long modelEpoch) {
    step = nextStep;
    epoch = nextEpoch;
    modelEpochAtLastEnd = -1;
    batches = 0;
    adapter.setCounts(step, modelEpoch);
    onReplaced();
  }

  /** Sets the step of a replica that takes it from the servers or from other workers. */
  public void setStep(long count) {
    step = count;
    adapter.setCounts(step, frameworkEpoch());
  }

  /** Adopts the position that belongs to weights which have just been copied. */
  void setPosition(byte[] position) {
    if (!isValidPosition(position)) {
      throw RoundRunner.protocolError(
          "a member", new MalformedMessageException("sent an impossible step or epoch"));
    }
    ByteBuffer in = ByteBuffer.wrap(position).order(ByteOrder.LITTLE_ENDIAN);
    modelEpochAtLastEnd = -1;
    step = in.getLong();
    epoch = in.getLong();
    adapter.setCounts(step, in.getLong());
    roundChecksum = in.getLong();
    batches = in.getInt();
  }

  boolean isValidPosition(byte[] position) {
    ByteBuffer in = ByteBuffer.wrap(position).order(ByteOrder.LITTLE_ENDIAN);
    return position.length == POSITION_BYTES
        && in.getLong() >= 0
        && in.getLong() >= 0
        && in.getLong() >= 0
        && in.getLong() >= UNCHECKED
        && Integer.compareUnsigned(in.getInt(), options.batchesPerRound()) < 0;
  }

  /**
   * The model's epoch counter, including an epoch that has ended and that the framework is about to
   * count.
   */
  public long modelEpoch() {
    long counted = frameworkEpoch();
    return counted == modelEpochAtLastEnd ? counted + 1 : counted;
  }

  @Override
  public void close() {
    kernels.close();
  }
}
