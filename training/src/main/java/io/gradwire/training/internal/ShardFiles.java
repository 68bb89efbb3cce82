package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.wire.Fields;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.internal.Owners.Range;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** Saves and restores a {@link ShardSet}. Each saved file is read by one member, which sends its ranges to their new owners. So the folder need not be shared, and an unchanged set of workers resumes without sending any range. */
final class ShardFiles {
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
  private static final int PIECE = 1 << 16;

  private final ShardSet shards;
  private final Owners owners;

  ShardFiles(ShardSet shards) {
    this.shards = shards;
    owners = shards.owners();
  }

  private static String entry(Shard shard, int tensor) {
    return (tensor == 0 ? "weights/" : "state" + (tensor - 1) + "/") + shard.part().name();
  }

  private static String describe(Shard shard) {
    return shard.part() + " with " + shard.state().size() + " state tensors";
  }

  Contents save(Contents out, long step) {
    out.put(VERSION_ENTRY, VERSION)
        .put(STEP, step)
        .put(OWNERS, owners.ranks().size())
        .put(INDEX, owners.ranks().indexOf(owners.group().rank()));
    for (Shard shard : shards.all()) {
      out.put(PART + shard.part().name(), describe(shard));
      List<Tensor> tensors = ShardSet.lasting(shard);
      for (int i = 0; i < tensors.size(); i++) {
        out.put(entry(shard, i), tensors.get(i));
      }
      Tensor residual = shards.residual(shard.part());
      if (residual != null) {
        out.put(RESIDUAL + shard.part().name(), residual)
            .put(
                RESIDUAL_WEIGHT + shard.part().name(),
                Double.doubleToLongBits(shards.residualWeight(shard.part())));
      }
    }
    return out;
  }

  /** The group that saves these shards. Any change of its members fails a save or a resume. */
  Company company() {
    return Company.of(owners.group(), owners::gather);
  }

  void save(Checkpoints checkpoints, Path folder, long step) {
    owners.guard(
        () -> {
          checkpoints.saveTogether(folder, step);
          return true;
        });
  }

  /** Throws a {@link CheckpointException} unless {@link #take} can use the file. */
  void requireFit(CheckpointFile file, Checkpoint in) {
    if (in.number(VERSION_ENTRY) != VERSION) {
      throw in.refusal(
          "its shards are of version "
              + in.number(VERSION_ENTRY)
              + ", which is too new; use a newer gradwire");
    }
    long index = in.number(INDEX);
    if (in.number(STEP) != file.id().step()
        || in.number(OWNERS) != file.id().members()
        || index < 0
        || index >= file.id().members()) {
      throw in.refusal("it is not the file that its name says; give it its own name back");
    }
    if (!file.id().attempt().isKnown()) {
      in.number(RUN);
    }
    for (Shard shard : shards.all()) {
      Layout.Part part = shard.part();
      String saved = in.text(PART + part.name());
      if (!saved.equals(describe(shard))) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "it has the part %.300s, and this model %s; build the model and its optimizer as"
                    + " they were saved",
                Fields.printable(saved),
                describe(shard)));
      }
      for (int i = 0; i <= shard.state().size(); i++) {
        in.requireFit(
            entry(shard, i),
            Range.of(part.length(), file.id().members(), (int) index).length(),
            DataType.FLOAT32);
      }
      if (in.has(RESIDUAL + part.name())) {
        in.requireFit(RESIDUAL + part.name(), part.length(), DataType.FLOAT32);
      }
      if (!(residualWeight(in, part) >= 0 && residualWeight(in, part) <= Float.MAX_VALUE)) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "the residual of %s has the weight %s, which is impossible; use another checkpoint",
                part,
                residualWeight(in, part)));
      }
    }
    if (in.names().stream().filter(name -> name.startsWith(PART)).count() != shards.all().size()) {
      throw in.refusal("it has parts that this model lacks; build the model as it was saved");
    }
  }

  /** Replaces the shards and the residuals. */
  void take(CheckpointState.Found found) {
    List<CheckpointFile> files = List.copyOf(found.heirs().keySet());
    if (!found.id().attempt().isKnown()) {
      requireOneRun(found, files);
    }
    for (int index = 0; index < files.size(); index++) {
      CheckpointFile file = files.get(index);
      Handout handout =
          new Handout(owners, requireNonNull(found.heirs().get(file)), shards::allocate);
      for (Shard shard : shards.all()) {
        List<Tensor> tensors = ShardSet.lasting(shard);
        for (int i = 0; i < tensors.size(); i++) {
          String entry = entry(shard, i);
          shards.hand(
              handout,
              Range.of(shard.part().length(), files.size(), index),
              shard,
              tensors.get(i),
              (at, to) -> requireNonNull(found.own().get(file)).read(entry, at, to));
        }
      }
      handout.flush();
    }
    Tensor piece = shards.allocate(PIECE);
    for (Shard shard : shards.all()) {
      shards.clear(shard.gradient());
      Tensor residual = shards.residual(shard.part());
      if (residual != null) {
        takeResidual(found, shard.part(), piece, residual);
      }
    }
  }

  private static double residualWeight(Checkpoint in, Layout.Part part) {
    String entry = RESIDUAL_WEIGHT + part.name();
    return in.has(entry) ? Double.longBitsToDouble(in.number(entry)) : 0;
  }

  /** Sums the residuals in the files that this member loads, in units of the largest of their weights. */
  private void takeResidual(
      CheckpointState.Found found, Layout.Part part, Tensor piece, Tensor residual) {
    double largest =
        found.own().values().stream().mapToDouble(in -> residualWeight(in, part)).max().orElse(0);
    shards.clear(residual);
    for (Checkpoint in : found.own().values()) {
      double weight = residualWeight(in, part);
      add(
          in,
          RESIDUAL + part.name(),
          found.scale() * (weight == 0 ? 1 : weight / largest),
          piece,
          residual);
    }
    // Fewer workers may use larger batches, and the scale already allows for that.
    shards.setResidualWeight(part, largest / Math.min(1, found.scale()));
  }

  private void add(Checkpoint in, String entry, double scale, Tensor piece, Tensor residual) {
    for (long at = 0; in.has(entry) && at < residual.length(); at += PIECE) {
      Tensor some = piece.slice(0, Math.min(PIECE, residual.length() - at));
      in.read(entry, at, some);
      shards.add(some, scale, residual.slice(at, some.length()));
    }
  }

  /** Checks that first-release files all come from one run. Every rank reaches the same result. */
  private void requireOneRun(CheckpointState.Found found, List<CheckpointFile> files) {
    // A file with the expected index yields its run's number, and a misplaced file a different
    // number.
    ByteBuffer note = ByteBuffer.allocate(Long.BYTES * found.own().size());
    found
        .own()
        .forEach(
            (file, in) -> note.putLong(in.number(RUN) + in.number(INDEX) - files.indexOf(file)));
    Set<Long> runs = new HashSet<>();
    for (byte[] theirs :
        owners.gather(Call.of(owners.title() + " resume"), note.array()).values()) {
      for (LongBuffer each = ByteBuffer.wrap(theirs).asLongBuffer(); each.hasRemaining(); ) {
        runs.add(each.get());
      }
    }
    if (files.size() > found.id().members() || runs.size() != 1) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the checkpoint of step %1$d in %2$s mixes the files of different runs; bring every"
                  + " rank's file, or remove the files of step %1$d",
              found.id().step(),
              found.folder()));
    }
  }
}
