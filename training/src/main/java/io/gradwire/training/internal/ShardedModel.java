package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.call.ReduceScatter;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.training.ShardedParameters;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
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

/** Implements {@link ShardedParameters}. Whether a gather goes to the owners or to the site depends only on the order of the calls, never on which of them have finished, so all members make the same choice. */
public final class ShardedModel implements ShardedParameters {
  /** The memory that a gather fills, and the group that it gathers from. */
  private record Loan(Tensor memory, Owners from, AtomicBoolean ended) {}

  private final String name;
  private final ClosedRuns runs;
  private final Owners owners;
  private final ShardSet shards;
  private final @Nullable SecondCopy secondCopy;
  private final ShardFiles files;
  private final Checkpoints checkpoints;
  private final Map<String, Loan> loans = new HashMap<>();
  private final List<Tensor> spare = new ArrayList<>();

  /** The parts whose second copy matches the current master weights. */
  private final Set<String> copied = new HashSet<>();

  private long step;
  private boolean closed;

  public ShardedModel(
      Communicator world, String name, Layout layout, Tensor initial, ShardingOptions options) {
    PartView.requireFit(layout, initial);
    owners = new Owners(Member.of(world), requireNonNull(name, "name"));
    this.name = name;
    runs = ClosedRuns.of(world);
    shards = new ShardSet(owners, layout, options);
    try {
      shards.start(
          (part, offset, length) -> allocate(part, offset, length, options.stateTensors()),
          initial,
          part -> List.of());
      secondCopy = options.secondCopy() ? SecondCopy.open(shards) : null;
    } catch (RuntimeException e) {
      shards.close();
      throw e;
    }
    files = new ShardFiles(shards);
    checkpoints = new Checkpoints(files.company(), new Saved(), runs.open(id()));
  }

  private ClosedRuns.ModelId id() {
    return new ClosedRuns.ModelId(List.of(name, shards.layout()), null, shards.checksum());
  }

  private Shard allocate(Layout.Part part, long offset, long length, int stateTensors) {
    boolean frozen = part.kind() == Layout.Kind.FROZEN;
    int count = frozen || part.kind() == Layout.Kind.STATISTIC ? 0 : stateTensors;
    return new OwnShard(
        part,
        offset,
        shards.allocate(length),
        shards.allocate(frozen ? 0 : length),
        Stream.generate(() -> shards.allocate(length)).limit(count).toList());
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException(owners.title() + " is closed");
    }
    owners.requireWhole();
  }

  private UnaryOperator<Call> facts(String what) {
    String fact = String.format(Locale.ROOT, "%s of %s at step %d", what, owners.title(), step);
    return call -> call.with(fact, "gather, reduce and update in the same order on every rank");
  }

  /** Takes the smallest pooled tensor that is long enough. If none is, a new tensor replaces the largest. */
  private Tensor borrow(long length) {
    synchronized (spare) {
      spare.sort(Comparator.comparingLong(Tensor::length));
      for (int i = 0; i < spare.size(); i++) {
        if (spare.get(i).length() >= length) {
          return spare.remove(i);
        }
      }
      if (!spare.isEmpty()) {
        spare.remove(spare.size() - 1);
      }
    }
    return shards.allocate(length);
  }

  private void giveBack(Tensor memory) {
    synchronized (spare) {
      spare.add(memory);
    }
  }

  @Override
  public Tensor gather(String part, Pass pass) {
    return lend(part, pass, Owners::guard);
  }

  @Override
  public CompletableFuture<Tensor> gatherAsync(String part, Pass pass) {
    return lend(part, pass, (from, call) -> from.group().later(call));
  }

  private <T> T lend(String name, Pass pass, BiFunction<Owners, Supplier<Tensor>, T> maker) {
    requireOpen();
    Layout.Part part = shards.of(name).part();
    if (loans.containsKey(name)) {
      throw new IllegalStateException(
          "the part \"" + name + "\" has been gathered already; release it first");
    }
    SecondCopy source =
        requireNonNull(pass, "pass") == Pass.BACKWARD && copied.contains(name) ? secondCopy : null;
    Loan loan =
        new Loan(
            borrow(part.length()), source == null ? owners : source.site(), new AtomicBoolean());
    Tensor whole = loan.memory.slice(0, part.length());
    UnaryOperator<Call> facts = facts("the part \"" + name + "\"");
    T result =
        maker.apply(
            loan.from,
            () -> {
              try {
                if (source != null) {
                  source.gather(part, whole, facts);
                } else {
                  shards.gather(List.of(part), List.of(whole), false, facts);
                  if (secondCopy != null) {
                    secondCopy.keep(part, whole);
                  }
                }
                return whole;
              } finally {
                loan.ended.set(true);
              }
            });
    loans.put(name, loan);
    copied.add(name);
    return result;
  }

  @Override
  public void release(String part) {
    Loan loan = loans.remove(shards.of(part).part().name());
    if (loan == null) {
      throw new IllegalStateException(
          "the part \"" + part + "\" is not gathered; release a part once for each gather");
    }
    if (!loan.ended.get()) {
      loan.from.await();
    }
    giveBack(loan.memory);
  }

  @Override
  public Round reduce(String part, Tensor gradient, double weight) {
    return owners.guard(reduction(part, gradient, weight));
  }

  @Override
  public CompletableFuture<Round> reduceAsync(String part, Tensor gradient, double weight) {
    return owners.group().later(reduction(part, gradient, weight));
  }

  private Layout.Part trained(String name) {
    requireOpen();
    Layout.Part part = shards.of(name).part();
    if (part.kind() == Layout.Kind.FROZEN) {
      throw new IllegalArgumentException(
          "the part \"" + name + "\" is frozen, so it has no gradient; leave it out");
    }
    return part;
  }

  private Supplier<Round> reduction(String name, Tensor gradient, double weight) {
    Layout.Part part = trained(name);
    ReduceScatter.requireWeight(weight);
    if (SegmentedTensor.cast(gradient).length() != part.length()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the gradient has %d elements, but the part \"%s\" has %d; pass the whole part's",
              gradient.length(),
              name,
              part.length()));
    }
    UnaryOperator<Call> facts = facts("the part \"" + name + "\"");
    long now = step;
    return () -> {
      if (gradient.dataType() == DataType.FLOAT32) {
        return shards.reduce(List.of(part), List.of(gradient), weight, now, facts);
      }
      // A call has one data type, and the mean must keep fp32 precision.
      Tensor memory = borrow(part.length());
      try {
        Tensor widened = memory.slice(0, part.length());
        shards.copy(gradient, widened);
        return shards.reduce(List.of(part), List.of(widened), weight, now, facts);
      } finally {
        giveBack(memory);
      }
    };
  }

  @Override
  public Tensor gradient(String part) {
    return shards.of(trained(part).name()).gradient();
  }

  @Override
  public void update(Consumer<Shard> optimizer) {
    requireOpen();
    requireNonNull(optimizer, "optimizer");
    owners.await();
    copied.clear();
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
    PartView.requireFit(shards.layout(), weights);
    if (weights.dataType() != DataType.FLOAT32) {
      throw new IllegalArgumentException(
          "the tensor is "
              + weights.dataType()
              + ", which cannot hold the master weights; pass FLOAT32");
    }
    List<Layout.Part> parts = shards.layout().parts();
    shards.gather(
        parts,
        parts.stream().map(part -> ShardSet.in(weights, part)).toList(),
        true,
        facts("all parts"));
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    files.save(checkpoints, folder, step);
  }

  @Override
  public boolean resume(Path folder) {
    requireOpen();
    return owners.guard(() -> checkpoints.load(folder, true));
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      checkpoints.close();
      try (shards) {
        if (secondCopy != null) {
          secondCopy.close();
        }
        runs.close(id(), checkpoints.lineage(), step);
      }
    }
  }

  private final class Saved extends ShardCheckpointState {
    Saved() {
      super("sharded model", owners);
    }

    @Override
    void addEntries(Contents contents) {
      files.save(contents, step);
    }

    @Override
    public void requireFit(CheckpointFile file, Checkpoint in) {
      files.requireFit(file, in);
    }

    @Override
    public void take(Found found) {
      files.take(found);
      copied.clear();
      step = found.id().step();
    }
  }
}
