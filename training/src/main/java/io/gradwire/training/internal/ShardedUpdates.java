package io.gradwire.training.internal;

import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.exchange.Call;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Training with sharded weights. A step reduces the gradient to its owners, updates their shards and gathers the new weights, which leaves the framework an update of zero.
 *
 * <p>The model's weights are thus the master weights as rounded by their codec, except after a sync. They are gathered into the gradient tensor first, so that losing a worker leaves the last step's weights intact. A step never sends frozen parts.
 */
final class ShardedUpdates extends ShardCheckpointState implements Updates {
  private static final Logger LOG = LoggerFactory.getLogger(ShardedUpdates.class);
  private static final String EXACT = "replica/exact";

  private final Owners owners;
  private final ShardSet shards;
  private final ShardFiles files;
  private final ShardedOptimizer optimizer;
  private final ModelState model;
  private final Accumulator accumulator;
  private final Checkpoints checkpoints;

  /** The trainable parts, grouped by kind. Each kind needs its own round. */
  private final List<List<Layout.Part>> kinds;

  private boolean exact = true;

  /** The checksum of the weights that were last written to the model. */
  private long checksum;

  ShardedUpdates(
      ShardSet shards, ShardedOptimizer optimizer, ModelState model, Accumulator accumulator) {
    super("sharded replica", shards.owners());
    this.shards = shards;
    this.optimizer = optimizer;
    this.model = model;
    this.accumulator = accumulator;
    owners = shards.owners();
    files = new ShardFiles(shards);
    checkpoints = new Checkpoints(files.company(), this, model);
    kinds =
        Stream.of(Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC)
            .map(
                kind ->
                    shards.layout().parts().stream().filter(part -> part.kind() == kind).toList())
            .filter(parts -> !parts.isEmpty())
            .toList();
  }

  @Override
  public void start() {
    if (kinds.isEmpty()) {
      throw new IllegalArgumentException(
          "all of the model is frozen, so there is nothing to shard");
    }
    owners.guard(() -> EqualStart.run(Company.of(owners.group()), model, true, 0));
    shards.start(optimizer.memory(), model.weights(), optimizer::earlierState);
    checksum = model.checksum();
  }

  private List<Tensor> scratch(List<Layout.Part> parts) {
    return parts.stream().map(part -> ShardSet.in(model.gradient(), part)).toList();
  }

  @Override
  public Round reduce(double examples) {
    owners.requireWhole();
    requireUnchanged();
    List<Tensor> first = scratch(kinds.get(0));
    // The first round decides which ranks are left out of the whole step, so make it fail if any
    // later part is not finite.
    if (examples > 0
        && !kinds.stream()
            .skip(1)
            .allMatch(parts -> shards.isFinite(Tensor.concat(scratch(parts))))) {
      Tensor.concat(first).write(0, new float[] {Float.NaN}, 0, 1);
    }
    Round round = shards.reduce(kinds.get(0), first, examples, model.step(), model::place);
    List<Round> rounds = new ArrayList<>(List.of(round));
    if (round.contributors().isEmpty()) {
      shards.clear(model.gradient());
      return round;
    }
    double weight = round.contributors().contains(owners.group().rank()) ? examples : 0;
    for (List<Layout.Part> parts : kinds.subList(1, kinds.size())) {
      rounds.add(shards.reduce(parts, scratch(parts), weight, model.step(), model::place));
    }
    optimizer.update(
        round,
        tensor ->
            rounds.add(
                owners.make(
                    AllReduce.of(owners.group().caller(), tensor, ReduceOp.SUM), model::place)));
    rounds.addAll(gather(kinds, false));
    return new JointRound(rounds);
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
              owners.group().rank()));
    }
  }

  private List<Round> gather(List<List<Layout.Part>> groups, boolean exactly) {
    exact = false;
    List<Round> rounds = new ArrayList<>();
    for (List<Layout.Part> parts : groups) {
      rounds.add(shards.gather(parts, scratch(parts), exactly, UnaryOperator.identity()));
    }
    Tensor weights = model.weights();
    for (List<Layout.Part> parts : groups) {
      parts.forEach(
          part -> shards.copy(ShardSet.in(model.gradient(), part), ShardSet.in(weights, part)));
    }
    model.overwritten();
    shards.clear(model.gradient());
    checksum = model.checksum();
    exact = exactly;
    return rounds;
  }

  @Override
  public boolean isJoining() {
    return owners.group().view().isJoining();
  }

  @Override
  public Optional<SortedMap<Integer, byte[]>> meet(
      Call door, UnaryOperator<Call> more, byte[] note) {
    return Optional.of(owners.guard(() -> owners.group().gather(door, more, note)));
  }

  @Override
  public boolean isExact() {
    return exact;
  }

  @Override
  public void makeExact() {
    if (!exact) {
      gather(List.of(kinds.stream().flatMap(List::stream).toList()), true);
    }
  }

  /** Also true after an unreported loss while the weights are rounded, so that closing throws instead of passing them off as the result. */
  @Override
  public boolean endsTogether() {
    return !owners.hasFailed() && (!exact || owners.group().isIntact());
  }

  @Override
  public void save(Path folder) {
    files.save(checkpoints, folder, model.step());
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    return owners.guard(() -> checkpoints.load(folder, resumes));
  }

  @Override
  void addEntries(Contents contents) {
    files.save(contents, model.step()).put(EXACT, exact ? 1 : 0);
    model.savePosition(contents);
    accumulator.save(contents);
    model.saveRandomState(contents);
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    files.requireFit(file, in);
    in.number(EXACT);
    model.requirePosition(in);
    accumulator.requireFit(in, model.gradient().length());
  }

  /** Restores the weights that the next forward pass would have had: rounded, unless the checkpoint was saved after a sync. */
  @Override
  public void take(Found found) {
    files.take(found);
    gather(List.of(shards.layout().parts()), true);
    Checkpoint any = found.any();
    if (any != null) {
      model.loadPosition(any);
    }
    if (EqualStart.run(
            Company.of(owners.group()), model, any != null, any == null ? 0 : any.number(EXACT))
        == 0) {
      gather(kinds, false);
    }
    accumulator.clear();
    model.loadRandomState(found.sameRank());
    found.own().values().forEach(in -> accumulator.add(in, model.gradient()));
    shards.clear(model.gradient());
  }

  @Override
  public void close() {
    if (!exact) {
      LOG.warn(
          "Rank {} has closed its replica without the master weights; the model keeps the last that"
              + " were gathered, which are rounded",
          owners.group().rank());
    }
    checkpoints.close();
    shards.close();
  }
}
