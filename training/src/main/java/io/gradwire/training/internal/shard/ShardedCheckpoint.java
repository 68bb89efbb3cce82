package io.gradwire.training.internal.shard;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.transport.internal.ErrorText;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

/**
 * Saves and restores a {@link WorkerWeightShards}. Each saved file is read by one member, which
 * sends its ranges to their new owners. So the folder need not be shared, and an unchanged set of
 * workers resumes without sending any range.
 *
 * <p>The kind is {@code sharded model}. Owner i of N holds the next floor(L/N) of a part's L
 * elements, and one more if i is below L mod N. Residuals are dropped if feedback is now off.
 *
 * <pre>
 * shards/version, shards/step, shards/owners, shards/index   1, the step, N and i
 * shards/run            first release only: a random number that a checkpoint's files share
 * part/NAME             must match, such as: "W" [37, 29] compressed with 2 state tensors
 * weights/NAME, state0/NAME, ...   the owner's range of the master weights and optimizer state
 * residual/NAME         the whole part's residual, with error feedback
 * residual-weight/NAME  the bits of its f64 weight; if 0 or absent, the next weight applies
 * </pre>
 *
 * The kind {@code sharded replica} adds {@code replica/position}, {@code replica/gradient}, {@code
 * replica/examples} and {@code replica/exact}, which is 1 if the model held the exact weights.
 */
class ShardedCheckpoint implements CheckpointContents {
  private static final long VERSION = 1;
  private static final String VERSION_ENTRY = "shards/version";

  /** Only in the files of the first release, whose names have no run. */
  private static final String RUN = "shards/run";

  private static final String STEP = "shards/step";
  private static final String OWNERS = "shards/owners";
  private static final String INDEX = "shards/index";
  private static final String PART = "part/";
  private static final String RESIDUAL = "residual/";
  private static final String RESIDUAL_WEIGHT = "residual-weight/";
  private static final int CHUNK_LENGTH = 1 << 16;

  private final String kind;
  private final WorkerWeightShards shards;
  private final ShardGroup shardGroup;
  private final LongSupplier step;

  ShardedCheckpoint(String kind, WorkerWeightShards shards, LongSupplier step) {
    this.kind = kind;
    this.shards = shards;
    this.step = step;
    shardGroup = shards.shardGroup();
  }

  @Override
  public String kind() {
    return kind;
  }

  @Override
  public boolean isSharded() {
    return true;
  }

  private static String entry(Shard shard, int tensor) {
    return (tensor == 0 ? "weights/" : "state" + (tensor - 1) + "/") + shard.part().name();
  }

  private static String describe(Shard shard) {
    return shard.part() + " with " + shard.state().size() + " state tensors";
  }

  @Override
  public boolean write(Path file, Consumer<CheckpointWriter> header) {
    CheckpointWriter out =
        new CheckpointWriter(kind)
            .put(VERSION_ENTRY, VERSION)
            .put(STEP, step.getAsLong())
            .put(OWNERS, shardGroup.ranks().size())
            .put(INDEX, shardGroup.ownIndex());
    for (Shard shard : shards.all()) {
      out.put(PART + shard.part().name(), describe(shard));
      List<Tensor> tensors = WorkerWeightShards.persistentTensors(shard);
      for (int i = 0; i < tensors.size(); i++) {
        out.put(entry(shard, i), tensors.get(i));
      }
      WorkerWeightShards.Residual residual = shards.residual(shard.part());
      if (residual != null) {
        out.put(RESIDUAL + shard.part().name(), residual.values)
            .put(RESIDUAL_WEIGHT + shard.part().name(), Double.doubleToLongBits(residual.weight));
      }
    }
    header.accept(out);
    return shardGroup.communicator().save(() -> out, file);
  }

  @Override
  public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
    if (in.number(VERSION_ENTRY) != VERSION) {
      throw in.error(
          "its shards are of version "
              + in.number(VERSION_ENTRY)
              + ", which is too new; use a newer gradwire");
    }
    long index = in.number(INDEX);
    if (in.number(STEP) != file.id().step()
        || in.number(OWNERS) != file.id().members()
        || index < 0
        || index >= file.id().members()) {
      throw in.error("it is not the file that its name says; give it its own name back");
    }
    if (!file.id().attempt().isKnown()) {
      in.number(RUN);
    }
    for (Shard shard : shards.all()) {
      Layout.Part part = shard.part();
      String saved = in.text(PART + part.name());
      if (!saved.equals(describe(shard))) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "it has the part %.300s, and this model %s; build the model and its optimizer as"
                    + " they were saved",
                ErrorText.printable(saved),
                describe(shard)));
      }
      for (int i = 0; i <= shard.state().size(); i++) {
        in.requireTensor(
            entry(shard, i),
            ElementRange.evenShare(part.length(), file.id().members(), (int) index).length(),
            DataType.FLOAT32);
      }
      if (in.has(RESIDUAL + part.name())) {
        in.requireTensor(RESIDUAL + part.name(), part.length(), DataType.FLOAT32);
      }
      if (!(residualWeight(in, part) >= 0 && residualWeight(in, part) <= Float.MAX_VALUE)) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "the residual of %s has the weight %s, which is impossible; use another checkpoint",
                part,
                residualWeight(in, part)));
      }
    }
    if (in.names().stream().filter(name -> name.startsWith(PART)).count() != shards.all().size()) {
      throw in.error("it has parts that this model lacks; build the model as it was saved");
    }
  }

  /** Replaces the shards and the residuals. */
  @Override
  public void load(Selection selection) {
    List<CheckpointFileName> files = List.copyOf(selection.readerByFile().keySet());
    if (!selection.id().attempt().isKnown()) {
      requireOneRun(selection, files);
    }
    for (int index = 0; index < files.size(); index++) {
      CheckpointFileName file = files.get(index);
      Resharder resharder =
          new Resharder(
              shardGroup, requireNonNull(selection.readerByFile().get(file)), shards::allocate);
      for (Shard shard : shards.all()) {
        List<Tensor> tensors = WorkerWeightShards.persistentTensors(shard);
        for (int i = 0; i < tensors.size(); i++) {
          String entry = entry(shard, i);
          resharder.add(
              ElementRange.evenShare(shard.part().length(), files.size(), index),
              (at, to) -> requireNonNull(selection.assigned().get(file)).read(entry, at, to),
              shard,
              tensors.get(i));
        }
      }
      resharder.flush();
    }
    Tensor chunk = shards.allocate(CHUNK_LENGTH);
    for (Shard shard : shards.all()) {
      shards.clear(shard.gradient());
      WorkerWeightShards.Residual residual = shards.residual(shard.part());
      if (residual != null) {
        loadResidual(selection, shard.part(), chunk, residual);
      }
    }
  }

  private static double residualWeight(CheckpointEntryReader in, Layout.Part part) {
    String entry = RESIDUAL_WEIGHT + part.name();
    return in.has(entry) ? Double.longBitsToDouble(in.number(entry)) : 0;
  }

  /**
   * Sums the residuals in the files that this member loads, in units of the largest of their
   * weights.
   */
  private void loadResidual(
      Selection selection, Layout.Part part, Tensor chunk, WorkerWeightShards.Residual residual) {
    double largest =
        selection.assigned().values().stream()
            .mapToDouble(in -> residualWeight(in, part))
            .max()
            .orElse(0);
    shards.clear(residual.values);
    String entry = RESIDUAL + part.name();
    for (CheckpointEntryReader in : selection.assigned().values()) {
      double weight = residualWeight(in, part);
      double scale = selection.residualScale() * (weight == 0 ? 1 : weight / largest);
      for (long at = 0; in.has(entry) && at < part.length(); at += CHUNK_LENGTH) {
        Tensor slice = chunk.slice(0, Math.min(CHUNK_LENGTH, part.length() - at));
        in.read(entry, at, slice);
        shards.add(slice, scale, residual.values.slice(at, slice.length()));
      }
    }
    // Fewer workers may use larger batches, and the scale already allows for that.
    residual.weight = largest / Math.min(1, selection.residualScale());
  }

  /** Checks that first-release files all come from one run. Every rank reaches the same result. */
  private void requireOneRun(Selection selection, List<CheckpointFileName> files) {
    // A file with the expected index yields its run's number, and a misplaced file a different
    // number.
    List<Long> runs = new ArrayList<>();
    selection
        .assigned()
        .forEach((file, in) -> runs.add(in.number(RUN) + in.number(INDEX) - files.indexOf(file)));
    if (!shardGroup.areAllEqual(CallSignature.of(shardGroup.title() + " resume"), runs)
        || files.size() > selection.id().members()) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the checkpoint of step %1$d in %2$s mixes the files of different runs; bring every"
                  + " rank's file, or remove the files of step %1$d",
              selection.id().step(),
              selection.folder()));
    }
  }
}
