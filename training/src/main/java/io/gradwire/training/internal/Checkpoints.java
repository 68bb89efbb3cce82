package io.gradwire.training.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.internal.settings.Settings;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Saves and restores a replica. Each rank writes one file with the model and its own residuals. The
 * ranks' files cannot appear at once, so the checkpoint before stays until the next one is written.
 */
final class Checkpoints {
  private static final Logger LOG = LoggerFactory.getLogger(Checkpoints.class);
  private static final String KIND = "replica";
  private static final String CHECKSUM = "replica/checksum";

  /** Four checkpoints of the largest group, which fit in one note. */
  private static final int MAX_LISTED = 4 * Settings.MAX_SIZE;

  private static final int MAX_COMPLAINT_CHARS = 2000;

  private final Member world;
  private final Reducer reducer;
  private final ModelState model;
  private final Accumulator accumulator;

  /** The step that was last restored, which may be older than the pieces of a later checkpoint. */
  private long restoredStep = -1;

  Checkpoints(Member world, Reducer reducer, ModelState model, Accumulator accumulator) {
    this.world = world;
    this.reducer = reducer;
    this.model = model;
    this.accumulator = accumulator;
  }

  void save(Path folder) {
    // Listed before the others confirm our place, so that a worker which freezes after that cannot
    // remove anything that they have written since.
    List<CheckpointFile> before = CheckpointFile.list(folder);
    List<Path> unfinished = CheckpointFile.unfinished(folder, model.step());
    CheckpointFile file =
        new CheckpointFile(model.step(), world.view().members().size(), world.rank());
    boolean saved =
        reducer.withState(
            state ->
                world.save(
                    () -> {
                      Contents contents =
                          state.save(new Contents(KIND)).put(CHECKSUM, model.checksum());
                      model.save(contents);
                      accumulator.save(contents);
                      return contents;
                    },
                    file.in(folder)));
    if (!saved) {
      return;
    }
    // We have finished a round with every member since, so each has written the one before.
    long previous =
        before.stream()
            .mapToLong(CheckpointFile::step)
            .filter(step -> step < file.step())
            .max()
            .orElse(-1);
    for (CheckpointFile old : before) {
      if (!old.belongsWith(file) && old.step() != previous && old.step() != restoredStep) {
        delete(old.in(folder));
      }
    }
    unfinished.forEach(Checkpoints::delete);
    restoredStep = -1;
  }

  private static Checkpoint open(Path folder, CheckpointFile file) {
    try {
      return Checkpoint.open(file.in(folder), KIND);
    } catch (CheckpointException e) {
      throw new CheckpointException(
          e.getMessage()
              + " (to go back to the checkpoint before, remove the files of step "
              + file.step()
              + ")");
    }
  }

  private static void delete(Path file) {
    try {
      Files.deleteIfExists(file);
    } catch (IOException e) {
      LOG.warn("Cannot remove the old checkpoint {}: {}", file, e.toString());
    }
  }

  /** Returns false if no rank has a checkpoint. */
  boolean restore(Path folder) {
    Map<Integer, List<CheckpointFile>> seen = survey(folder);
    List<CheckpointFile> chosen =
        choose(seen.values().stream().flatMap(List::stream).distinct().toList());
    if (chosen.isEmpty()) {
      return false;
    }
    List<CheckpointFile> visible =
        chosen.stream().filter(seen.getOrDefault(world.rank(), List.of())::contains).toList();
    List<CheckpointFile> own =
        visible.stream().filter(file -> heir(file, seen) == world.rank()).toList();
    List<Checkpoint> open = new ArrayList<>();
    try {
      together(
          () ->
              (own.isEmpty() ? visible.stream().limit(1) : own.stream())
                  .forEach(
                      file -> {
                        Checkpoint in = open(folder, file);
                        open.add(in);
                        requireFit(in);
                      }));
      CheckpointFile any = chosen.get(0);
      // The result is a mean over the ranks, so this keeps what the residuals will add to the
      // model.
      take(open, own.size(), (double) seen.size() / any.members());
      restoredStep = any.step();
      if (world.view().isLeader()) {
        report(folder, chosen);
      }
      return true;
    } finally {
      open.forEach(Checkpoint::close);
    }
  }

  private static void report(Path folder, List<CheckpointFile> chosen) {
    CheckpointFile any = chosen.get(0);
    LOG.info(
        "Resuming from step {} of {}, which {} ranks saved", any.step(), folder, any.members());
    if (chosen.size() < any.members()) {
      LOG.warn(
          "Only the files of ranks {} are there, so the others' residuals are lost",
          chosen.stream().map(CheckpointFile::rank).toList());
    }
  }

  /** The files that each member sees. */
  private Map<Integer, List<CheckpointFile>> survey(Path folder) {
    ByteArrayOutputStream listing = new ByteArrayOutputStream();
    together(
        () ->
            CheckpointFile.list(folder).stream()
                .limit(MAX_LISTED)
                .forEach(file -> listing.writeBytes(file.encode())));
    Map<Integer, List<CheckpointFile>> seen = new TreeMap<>();
    world
        .gather(Call.of("Replica.restore"), listing.toByteArray())
        .forEach((rank, note) -> seen.put(rank, CheckpointFile.decode(note)));
    return seen;
  }

  /** Does some reading on every rank, and fails on all if it fails on one. */
  private void together(Runnable reading) {
    RuntimeException failure = null;
    try {
      reading.run();
    } catch (CheckpointException | UncheckedIOException e) {
      failure = e;
    }
    String complaint = failure == null ? "" : String.valueOf(failure.getMessage());
    Map<Integer, byte[]> complaints =
        world.gather(
            Call.of("Replica.restore"),
            complaint
                .substring(0, Math.min(complaint.length(), MAX_COMPLAINT_CHARS))
                .getBytes(UTF_8));
    if (failure != null) {
      throw failure;
    }
    complaints.forEach(
        (rank, text) -> {
          if (text.length > 0) {
            throw new CheckpointException(
                "on rank " + rank + ", " + new String(text, UTF_8).replaceAll("\\p{Cntrl}", "?"));
          }
        });
  }

  /** The files of the newest checkpoint that is whole, or else those of the newest. */
  private static List<CheckpointFile> choose(List<CheckpointFile> files) {
    Comparator<List<CheckpointFile>> better =
        Comparator.<List<CheckpointFile>, Boolean>comparing(
                some -> some.size() >= some.get(0).members())
            .thenComparingLong(some -> some.get(0).step())
            .thenComparingInt(some -> some.get(0).members());
    return files.stream()
        .collect(Collectors.groupingBy(file -> List.of(file.step(), (long) file.members())))
        .values()
        .stream()
        .max(better)
        .orElse(List.of());
  }

  /** The one member that takes a file's residuals: the rank that saved them, if it can. */
  private static int heir(CheckpointFile file, Map<Integer, List<CheckpointFile>> seen) {
    List<Integer> readers =
        seen.entrySet().stream()
            .filter(entry -> entry.getValue().contains(file))
            .map(Map.Entry::getKey)
            .toList();
    return readers.contains(file.rank()) ? file.rank() : readers.get(file.rank() % readers.size());
  }

  private void requireFit(Checkpoint in) {
    reducer.withState(
        state -> {
          state.requireFit(in);
          return in.number(CHECKSUM);
        });
    model.requireFit(in);
    accumulator.requireFit(in, model.gradient().length());
  }

  /** Loads the model from the first file, and adds the residuals of the first {@code owned}. */
  private void take(List<Checkpoint> files, int owned, double scale) {
    if (!files.isEmpty()) {
      model.load(files.get(0));
    }
    long steps =
        EqualStart.run(
            world,
            model,
            !files.isEmpty(),
            files.isEmpty() ? 0 : ReducerState.stepsIn(files.get(0)));
    long checksum = model.checksum();
    accumulator.clear();
    reducer.withState(
        state -> {
          state.restart(steps);
          for (Checkpoint in : files.subList(0, owned)) {
            if (in.number(CHECKSUM) == checksum) {
              state.add(in, scale);
              accumulator.add(in, model.gradient());
            } else {
              LOG.warn(
                  "Going on without the residuals of {}",
                  in.refusal("it is from another run than the other files of its step")
                      .getMessage());
            }
          }
          return state;
        });
  }
}
