package io.gradwire.training.internal.shard;

import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.adapter.ShardedOptimizer;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.modelstate.InitialSync;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.SyntheticRound;
import io.gradwire.training.internal.synchronous.SynchronousStrategy;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Training with sharded weights. A step reduces the gradient to its owners, updates their shards
 * and gathers the new weights, which leaves the framework an update of zero.
 *
 * <p>The model's weights are thus the master weights as rounded by their codec, except after a
 * sync. They are gathered into the gradient tensor first, so that losing a worker leaves the last
 * step's weights intact. A step never sends frozen parts.
 *
 * <p>In an elastic group, the call that finds a worker lost has {@link ShardLossRecovery} load the
 * last checkpoint.
 */
public final class ShardedStrategy extends SynchronousStrategy {
  private static final Logger LOG = LoggerFactory.getLogger(ShardedStrategy.class);
  private static final String EXACT = "replica/exact";

  private final ShardGroup shardGroup;
  private final WorkerWeightShards shards;

  private final ShardedOptimizer optimizer;

  private final GroupCheckpointer checkpointer;
  private final ShardLossRecovery recovery;

  /** The trainable parts, grouped by kind. Each kind needs its own round. */
  private final List<List<Layout.Part>> partsByKind;

  private boolean exact = true;

  /** Whether the program has begun an epoch and not ended it. */
  private boolean isInEpoch;

  /** Whether a loss has undone a part of that epoch. */
  private boolean isEpochUndone;

  /** The checksum of the weights that were last written to the model. */
  private long checksum;

  public ShardedStrategy(GroupCommunicator world, ModelState model, ShardedOptimizer optimizer) {
    super(WorkerContext.of(world), model);
    this.optimizer = optimizer;
    shardGroup = new ShardGroup(world, "model");
    ShardingOptions sharding =
        ShardingOptions.defaults()
            .weights(model.options().shardedWeights().orElseThrow())
            .gradients(model.options().compression())
            .secondCopy(false);
    shards = new WorkerWeightShards(shardGroup, model.layout(), sharding);
    checkpointer = new GroupCheckpointer(shardGroup, new ShardedReplicaCheckpoint(), model);
    recovery = new ShardLossRecovery(shardGroup, checkpointer, model::step, this::reallocate);
    partsByKind =
        Stream.of(Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC)
            .map(
                kind ->
                    shards.layout().parts().stream().filter(part -> part.kind() == kind).toList())
            .filter(parts -> !parts.isEmpty())
            .toList();
  }

  @Override
  public void start() {
    if (partsByKind.isEmpty()) {
      throw new IllegalArgumentException(
          "all of the model is frozen, so there is nothing to shard");
    }
    shardGroup.guard(
        () -> InitialSync.run(ReplicaGroup.of(shardGroup.communicator()), model, true, 0));
    shards.start(optimizer::allocate, model.weights(), optimizer::existingState);
    checksum = model.checksum();
  }

  /** A worker with few batches may not have begun the epoch that the others are in. */
  private void reallocate() {
    isEpochUndone =
        shardGroup
            .gather(CallSignature.of("reshard"), new byte[isInEpoch ? 1 : 0])
            .values()
            .stream()
            .anyMatch(message -> message.length > 0);
    shards.allocateShards(optimizer::allocate);
  }

  /** A loss drops the batch, and leaves the framework an update of zero. */
  @Override
  public void step(double examples) {
    isInEpoch = true;
    if (!recovery.completes(() -> super.step(examples))) {
      recovery.recover();
    }
  }

  @Override
  public void sync(boolean endsEpoch) {
    isInEpoch |= endsEpoch;
    while (!recovery.completes(() -> super.sync(endsEpoch))) {
      recovery.recover();
    }
    isInEpoch &= !endsEpoch;
  }

  @Override
  public IdleOutcome idle() {
    return recovery
        .attempt(super::idle)
        .orElseGet(
            () -> {
              recovery.recover();
              return IdleOutcome.ROUND;
            });
  }

  /** Assigned data goes back with the checkpoint, so only the program's own batches are missed. */
  @Override
  public boolean takeUndoneEpoch() {
    boolean undone = isEpochUndone && !model.samples().isShared();
    isEpochUndone = false;
    return undone;
  }

  @Override
  public void syncOnClose() {
    recovery.keepSteps();
    super.syncOnClose();
    if (!shardGroup.hasFailed()) {
      recovery.requireStepsRedone();
    }
  }

  private List<Tensor> gradientSlices(List<Layout.Part> parts) {
    return parts.stream().map(part -> WorkerWeightShards.sliceOf(model.gradient(), part)).toList();
  }

  @Override
  protected Round reduce(double examples) {
    shardGroup.requireIntact();
    requireUnchanged();
    List<Tensor> first = gradientSlices(partsByKind.get(0));
    // The first round decides which ranks are left out of the whole step, so make it fail if any
    // later part is not finite.
    if (examples > 0
        && !partsByKind.stream()
            .skip(1)
            .allMatch(parts -> shards.isFinite(Tensor.concat(gradientSlices(parts))))) {
      Tensor.concat(first).write(0, new float[] {Float.NaN}, 0, 1);
    }
    Round round =
        shards.reduce(partsByKind.get(0), first, examples, model.step(), model::addPosition);
    List<Round> rounds = new ArrayList<>(List.of(round));
    if (round.contributors().isEmpty()) {
      shards.clear(model.gradient());
      return round;
    }
    double weight = round.contributors().contains(shardGroup.rank()) ? examples : 0;
    for (List<Layout.Part> parts : partsByKind.subList(1, partsByKind.size())) {
      rounds.add(
          shards.reduce(parts, gradientSlices(parts), weight, model.step(), model::addPosition));
    }
    optimizer.update(
        round,
        tensor ->
            rounds.add(
                shardGroup.run(
                    AllReduce.of(shardGroup.communicator().context(), tensor, ReduceOp.SUM),
                    model::addPosition)));
    rounds.addAll(gather(partsByKind, false));
    return SyntheticRound.combine(rounds);
  }

  /** Rejects an outside change of the weights, which the next gather would silently undo. */
  private void requireUnchanged() {
    long before = checksum;
    checksum = model.checksum();
    if (checksum != before) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the weights of rank %d were changed while sharded, which the master weights cannot"
                  + " follow; pretrain or load weights before attaching, or restore a checkpoint",
              shardGroup.rank()));
    }
  }

  private List<Round> gather(List<List<Layout.Part>> groups, boolean exactly) {
    exact = false;
    List<Round> rounds = new ArrayList<>();
    for (List<Layout.Part> parts : groups) {
      rounds.add(shards.gather(parts, gradientSlices(parts), exactly, UnaryOperator.identity()));
    }
    Tensor weights = model.weights();
    for (List<Layout.Part> parts : groups) {
      parts.forEach(
          part ->
              shards.copy(
                  WorkerWeightShards.sliceOf(model.gradient(), part),
                  WorkerWeightShards.sliceOf(weights, part)));
    }
    model.onOverwritten();
    shards.clear(model.gradient());
    checksum = model.checksum();
    exact = exactly;
    return rounds;
  }

  @Override
  protected boolean isJoining() {
    return shardGroup.communicator().view().isJoining();
  }

  @Override
  protected Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message) {
    return Optional.of(
        shardGroup.guard(() -> shardGroup.communicator().gather(joinPoint, extraFacts, message)));
  }

  @Override
  protected boolean isExact() {
    return exact;
  }

  @Override
  protected void makeExact() {
    if (!exact) {
      gather(List.of(partsByKind.stream().flatMap(List::stream).toList()), true);
    }
  }

  /**
   * Also true after an unreported loss while the weights are rounded, so that closing throws
   * instead of passing them off as the result.
   */
  @Override
  protected boolean shouldSyncOnClose() {
    return !shardGroup.hasFailed() && (!exact || shardGroup.communicator().isIntact());
  }

  @Override
  public void save(Path folder) {
    recovery.save(folder);
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    return recovery.load(folder, resumes);
  }

  @Override
  public void close() {
    if (!exact) {
      LOG.warn(
          "Rank {} has closed its replica without the master weights; the model keeps the last that"
              + " were gathered, which are rounded",
          shardGroup.rank());
    }
    checkpointer.close();
    shards.close();
  }

  /** Adds the replica's position, accumulated batches and random state to the shards. */
  private final class ShardedReplicaCheckpoint extends ShardedCheckpoint {
    ShardedReplicaCheckpoint() {
      super("sharded replica", ShardedStrategy.this.shards, model::step);
    }

    @Override
    public boolean write(Path file, Consumer<CheckpointWriter> header) {
      return super.write(
          file,
          out -> {
            out.put(EXACT, exact ? 1 : 0);
            model.entries().savePosition(out);
            model.accumulator().save(out);
            model.entries().saveRandomState(out);
            header.accept(out);
          });
    }

    @Override
    public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
      super.requireCompatible(file, in);
      in.number(EXACT);
      model.entries().requireValidPosition(in);
      model.accumulator().requireCompatible(in, model.gradient().length());
    }

    /**
     * Restores the weights that the next forward pass would have had: rounded, unless the
     * checkpoint was saved after a sync.
     */
    @Override
    public void load(Selection selection) {
      super.load(selection);
      gather(List.of(shards.layout().parts()), true);
      CheckpointEntryReader anyFile = selection.anyFile();
      if (anyFile != null) {
        model.entries().loadPosition(anyFile);
      }
      if (InitialSync.run(
              ReplicaGroup.of(shardGroup.communicator()),
              model,
              anyFile != null,
              anyFile == null ? 0 : anyFile.number(EXACT))
          == 0) {
        gather(partsByKind, false);
      }
      model.accumulator().clear();
      model.entries().loadRandomState(selection.ownRankFile());
      selection.assigned().values().forEach(in -> model.accumulator().add(in, model.gradient()));
      model.dropAccumulatedIfAssigned();
      shards.clear(model.gradient());
      onModelLoaded();
    }
  }
}
