package io.gradwire.training.internal.shard;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.ShardedParameters;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.modelstate.SyntheticRound;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Implements {@link ShardedParameters}. Whether a gather goes to the owners or to the site depends
 * only on the order of the calls, never on which of them have finished, so all members make the
 * same choice.
 *
 * <p>Once an elastic group has lost an owner, the rest of the step's gathers and reductions do
 * nothing, and {@link #update} loads the last checkpoint in place of the step.
 */
public final class DefaultShardedParameters implements ShardedParameters {
  /** The memory that a gather fills, and the group that it gathers from. */
  private record GatherBuffer(Tensor memory, ShardGroup from, AtomicBoolean ended) {}

  private final String name;
  private final ClosedRunRegistry closedRuns;
  private final ShardGroup shardGroup;
  private final WorkerWeightShards shards;
  private final ShardingOptions options;
  private @Nullable SecondaryWeightShards secondCopy;

  private final GroupCheckpointer checkpointer;
  private final ShardLossRecovery recovery;
  private final Map<String, GatherBuffer> gathered = new HashMap<>();
  private final List<Tensor> bufferPool = new ArrayList<>();

  /** The parts whose second copy matches the current master weights. */
  private final Set<String> partsInSecondCopy = new HashSet<>();

  private long step;
  private boolean closed;

  public DefaultShardedParameters(
      Communicator world, String name, Layout layout, Tensor initial, ShardingOptions options) {
    PartView.requireLength(layout, initial);
    shardGroup = new ShardGroup(GroupCommunicator.of(world), requireNonNull(name, "name"));
    this.name = name;
    this.options = options;
    closedRuns = ClosedRunRegistry.of(world);
    shards = new WorkerWeightShards(shardGroup, layout, options);
    RunLineage lineage;
    try {
      shards.start(this::allocate, initial, part -> List.of());
      lineage = closedRuns.lineageFor(id());
      secondCopy = options.secondCopy() ? SecondaryWeightShards.open(shards) : null;
    } catch (RuntimeException | Error e) {
      shards.close();
      throw e;
    }
    CheckpointContents contents =
        new ShardedCheckpoint("sharded model", shards, this::step) {
          @Override
          public void load(Selection selection) {
            super.load(selection);
            partsInSecondCopy.clear();
            DefaultShardedParameters.this.step = selection.id().step();
          }
        };
    checkpointer = new GroupCheckpointer(shardGroup, contents, lineage);
    recovery = new ShardLossRecovery(shardGroup, checkpointer, this::step, this::reallocate);
  }

  private void reallocate() {
    shards.allocateShards(this::allocate);
    SecondaryWeightShards old = secondCopy;
    secondCopy = null;
    if (old != null) {
      old.closeAfterLoss();
    }
    secondCopy = options.secondCopy() ? SecondaryWeightShards.open(shards) : null;
  }

  private ClosedRunRegistry.ModelId id() {
    return new ClosedRunRegistry.ModelId(List.of(name, shards.layout()), null, shards.checksum());
  }

  private Shard allocate(Layout.Part part, long offset, long length) {
    boolean frozen = part.kind() == Layout.Kind.FROZEN;
    int count = frozen || part.kind() == Layout.Kind.STATISTIC ? 0 : options.stateTensors();
    return new AllocatedWeightShard(
        part,
        offset,
        shards.allocate(length),
        shards.allocate(frozen ? 0 : length),
        Stream.generate(() -> shards.allocate(length)).limit(count).toList());
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException(shardGroup.title() + " is closed");
    }
    recovery.completes(shardGroup::requireIntact);
  }

  private UnaryOperator<CallSignature> partFacts(String name) {
    long now = step;
    return call -> call.with(SignatureField.SHARDED_PART, name, shardGroup.title(), now);
  }

  /**
   * Takes the smallest pooled tensor that is long enough. If none is, a new tensor replaces the
   * largest.
   */
  private Tensor borrow(long length) {
    synchronized (bufferPool) {
      bufferPool.sort(Comparator.comparingLong(Tensor::length));
      for (int i = 0; i < bufferPool.size(); i++) {
        if (bufferPool.get(i).length() >= length) {
          return bufferPool.remove(i);
        }
      }
      if (!bufferPool.isEmpty()) {
        bufferPool.remove(bufferPool.size() - 1);
      }
    }
    return shards.allocate(length);
  }

  private void returnToPool(Tensor memory) {
    synchronized (bufferPool) {
      bufferPool.add(memory);
    }
  }

  @Override
  public Tensor gather(String part, Pass pass) {
    return startGather(part, pass, (from, call) -> call.get());
  }

  @Override
  public CompletableFuture<Tensor> gatherAsync(String part, Pass pass) {
    return startGather(part, pass, (from, call) -> from.communicator().runAsync(call));
  }

  private <T> T startGather(
      String name, Pass pass, BiFunction<ShardGroup, Supplier<Tensor>, T> executor) {
    requireOpen();
    Layout.Part part = shards.of(name).part();
    if (gathered.containsKey(name)) {
      throw new IllegalStateException(
          "the part \"" + name + "\" has been gathered already; release it first");
    }
    SecondaryWeightShards source =
        requireNonNull(pass, "pass") == Pass.BACKWARD && partsInSecondCopy.contains(name)
            ? secondCopy
            : null;
    GatherBuffer buffer =
        new GatherBuffer(
            borrow(part.length()),
            source == null ? shardGroup : source.site(),
            new AtomicBoolean());
    Tensor fullTensor = buffer.memory.slice(0, part.length());
    UnaryOperator<CallSignature> facts = partFacts(name);
    T result =
        executor.apply(
            buffer.from,
            () -> {
              try {
                if (source != null) {
                  source.gather(part, fullTensor, facts);
                } else {
                  recovery.attempt(
                      () -> shards.gather(List.of(part), List.of(fullTensor), false, facts));
                  if (secondCopy != null) {
                    secondCopy.store(part, fullTensor);
                  }
                }
                return fullTensor;
              } finally {
                buffer.ended.set(true);
              }
            });
    gathered.put(name, buffer);
    partsInSecondCopy.add(name);
    return result;
  }

  @Override
  public void release(String part) {
    GatherBuffer buffer = gathered.remove(shards.of(part).part().name());
    if (buffer == null) {
      throw new IllegalStateException(
          "the part \"" + part + "\" is not gathered; release a part once for each gather");
    }
    if (!buffer.ended.get()) {
      buffer.from.communicator().awaitAsyncCalls();
    }
    returnToPool(buffer.memory);
  }

  @Override
  public Round reduce(String part, Tensor gradient, double weight) {
    return reduction(part, gradient, weight).get();
  }

  @Override
  public CompletableFuture<Round> reduceAsync(String part, Tensor gradient, double weight) {
    return shardGroup.communicator().runAsync(reduction(part, gradient, weight));
  }

  private Layout.Part requireTrainable(String name) {
    requireOpen();
    Layout.Part part = shards.of(name).part();
    if (part.kind() == Layout.Kind.FROZEN) {
      throw new IllegalArgumentException(
          "the part \"" + name + "\" is frozen, so it has no gradient; leave it out");
    }
    return part;
  }

  private Supplier<Round> reduction(String name, Tensor gradient, double weight) {
    Layout.Part part = requireTrainable(name);
    RoundContributionMetadata.requireWeight(weight);
    if (SegmentedTensor.cast(gradient).length() != part.length()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the gradient has %d elements, but the part \"%s\" has %d; pass the whole part's",
              gradient.length(),
              name,
              part.length()));
    }
    UnaryOperator<CallSignature> facts = partFacts(name);
    long currentStep = step;
    ShardGroup lostSite =
        secondCopy != null && secondCopy.site().hasFailed() ? secondCopy.site() : null;
    Supplier<Round> calls =
        () -> {
          Round round = reduceAsFloats(part, gradient, weight, currentStep, facts);
          if (lostSite != null) {
            // Only the site has lost a worker, so nothing would undo this gradient of wrong
            // weights.
            lostSite.requireIntact();
          }
          return round;
        };
    return () -> recovery.attempt(() -> shardGroup.guard(calls)).orElse(SyntheticRound.none());
  }

  private Round reduceAsFloats(
      Layout.Part part,
      Tensor gradient,
      double weight,
      long currentStep,
      UnaryOperator<CallSignature> facts) {
    if (gradient.dataType() == DataType.FLOAT32) {
      return shards.reduce(List.of(part), List.of(gradient), weight, currentStep, facts);
    }
    // A call has one data type, and the mean must keep fp32 precision.
    Tensor memory = borrow(part.length());
    try {
      Tensor widened = memory.slice(0, part.length());
      shards.copy(gradient, widened);
      return shards.reduce(List.of(part), List.of(widened), weight, currentStep, facts);
    } finally {
      returnToPool(memory);
    }
  }

  @Override
  public Tensor gradient(String part) {
    return shards.of(requireTrainable(part).name()).gradient();
  }

  @Override
  public void update(Consumer<Shard> optimizer) {
    requireOpen();
    requireNonNull(optimizer, "optimizer");
    shardGroup.communicator().awaitAsyncCalls();
    if (recovery.isDue()) {
      recovery.recover();
      return;
    }
    shardGroup.await();
    partsInSecondCopy.clear();
    step++;
    for (Shard shard : shards.all()) {
      if (shard.part().kind() != Layout.Kind.FROZEN) {
        optimizer.accept(shard);
        shards.clear(shard.gradient());
      }
    }
  }

  @Override
  public long step() {
    return step;
  }

  @Override
  public void gatherExact(Tensor weights) {
    requireOpen();
    PartView.requireLength(shards.layout(), weights);
    if (weights.dataType() != DataType.FLOAT32) {
      throw new IllegalArgumentException(
          "the tensor is "
              + weights.dataType()
              + ", which cannot hold the master weights; pass FLOAT32");
    }
    List<Layout.Part> parts = shards.layout().parts();
    recovery.repeatAfterLoss(
        () ->
            shards.gather(
                parts,
                parts.stream().map(part -> WorkerWeightShards.sliceOf(weights, part)).toList(),
                true,
                call -> call.with(SignatureField.ALL_SHARDED_PARTS, shardGroup.title(), step)));
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    recovery.save(folder);
  }

  @Override
  public boolean resume(Path folder) {
    requireOpen();
    return recovery.load(folder, true);
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      checkpointer.close();
      try (shards) {
        if (secondCopy != null) {
          secondCopy.close();
        }
        closedRuns.recordClose(id(), checkpointer.lineage(), step);
      }
      if (!shardGroup.hasFailed()) {
        recovery.requireStepsRedone();
      }
    }
  }
}
