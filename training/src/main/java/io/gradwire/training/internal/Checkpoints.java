package io.gradwire.training.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Saves and restores a folder to which each rank writes one file. The ranks' files cannot appear at
 * once, so the checkpoint before stays until the next one is written.
 */
public final class Checkpoints {
  private static final Logger LOG = LoggerFactory.getLogger(Checkpoints.class);
  private static final Call RESTORE = Call.of("restore");

  /** Four checkpoints of the largest group, which fit in one note. */
  private static final int MAX_LISTED = 4 * Settings.MAX_SIZE;

  private static final int MAX_COMPLAINT_CHARS = 2000;

  /** What the files hold. */
  interface State {
    /** Returns false if this worker may not write. */
    boolean write(Path file);

    /** Throws a {@link CheckpointException} unless {@link #take} can use the file. */
    void requireFit(CheckpointFile file, Checkpoint in);

    /** Every rank calls it, once all have found their files fit. */
    void take(Found found);

    /** Whether one rank's file is a checkpoint by itself. */
    default boolean isWhole() {
      return false;
    }
  }

  /**
   * The checkpoint that the ranks have chosen.
   *
   * @param heirs its files in the order of their ranks, each with the one member that takes it
   * @param own the files that this member takes, in that order
   * @param any one of the files, if this member sees any
   * @param scale for residuals. The result is a mean over the ranks, so this keeps what they will
   *     add to the model. At their own speeds there is no mean, and it is 1.
   */
  record Found(
      Path folder,
      long step,
      Map<CheckpointFile, Integer> heirs,
      Map<CheckpointFile, Checkpoint> own,
      @Nullable Checkpoint any,
      double scale) {}

  private final Company world;
  private final String kind;
  private final State state;

  /** The step that was last restored, which may be older than the pieces of a later checkpoint. */
  private long restoredStep = -1;

  Checkpoints(Company world, String kind, State state) {
    this.world = world;
    this.kind = kind;
    this.state = state;
  }

  /** Returns false if this worker may not write. */
  boolean save(Path folder, long step) {
    return save(folder, step, CheckpointFile.entries(folder));
  }

  /**
   * The folder's entries are listed before the others confirm our place in the write, so that a
   * worker which freezes after that cannot remove anything that they have written since.
   */
  boolean save(Path folder, long step, List<Path> entries) {
    List<CheckpointFile> before = CheckpointFile.list(folder, entries);
    CheckpointFile file =
        new CheckpointFile(step, state.isWhole() ? 1 : world.members().size(), world.rank());
    if (!state.write(file.in(folder))) {
      return false;
    }
    // We have finished a round with every member since, so each has written the one before.
    long previous =
        before.stream()
            .mapToLong(CheckpointFile::step)
            .filter(earlier -> earlier < step)
            .max()
            .orElse(-1);
    for (CheckpointFile old : before) {
      boolean overtook = state.isWhole() && old.rank() != file.rank() && old.step() > step;
      if (!old.belongsWith(file)
          && !overtook
          && old.step() != previous
          && old.step() != restoredStep) {
        delete(old.in(folder));
      }
    }
    // Workers at their own speeds may still be writing an earlier step.
    CheckpointFile.unfinished(entries, step, rank -> !state.isWhole() || rank == file.rank())
        .forEach(Checkpoints::delete);
    restoredStep = -1;
    return true;
  }

  private Checkpoint open(Path folder, CheckpointFile file) {
    try {
      return Checkpoint.open(file.in(folder), kind);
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
    return read(folder, true);
  }

  /** Fails or answers as {@link #restore} would, and changes nothing. */
  boolean verify(Path folder) {
    return read(folder, false);
  }

  private boolean read(Path folder, boolean takes) {
    Map<Integer, List<CheckpointFile>> seen = survey(folder);
    List<CheckpointFile> chosen =
        choose(seen.values().stream().flatMap(List::stream).distinct().toList());
    if (chosen.isEmpty()) {
      return false;
    }
    List<CheckpointFile> visible =
        chosen.stream().filter(seen.getOrDefault(world.rank(), List.of())::contains).toList();
    Map<CheckpointFile, Integer> heirs =
        new TreeMap<>(Comparator.comparingInt(CheckpointFile::rank));
    chosen.forEach(file -> heirs.put(file, heir(file, seen)));
    List<CheckpointFile> own =
        visible.stream().filter(file -> heir(file, seen) == world.rank()).toList();
    Map<CheckpointFile, Checkpoint> open = new LinkedHashMap<>();
    try {
      together(
          RESTORE,
          () ->
              (own.isEmpty() ? visible.stream().limit(1) : own.stream())
                  .forEach(
                      file -> {
                        Checkpoint in = open(folder, file);
                        open.put(file, in);
                        state.requireFit(file, in);
                      }));
      if (!takes) {
        return true;
      }
      CheckpointFile any = chosen.get(0);
      state.take(
          new Found(
              folder,
              any.step(),
              heirs,
              own.isEmpty() ? Map.of() : open,
              open.values().stream().findFirst().orElse(null),
              state.isWhole() ? 1 : (double) seen.size() / any.members()));
      restoredStep = any.step();
      if (world.members().indexOf(world.rank()) == 0) {
        report(folder, chosen);
      }
      return true;
    } finally {
      open.values().forEach(Checkpoint::close);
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
        RESTORE,
        () ->
            CheckpointFile.list(folder, CheckpointFile.entries(folder)).stream()
                .limit(MAX_LISTED)
                .forEach(file -> listing.writeBytes(file.encode())));
    Map<Integer, List<CheckpointFile>> seen = new TreeMap<>();
    world
        .gather(RESTORE, listing.toByteArray())
        .forEach((rank, note) -> seen.put(rank, CheckpointFile.decode(note)));
    return seen;
  }

  void together(Call call, Runnable work) {
    together(world, call, work);
  }

  /** Does some reading or writing on every rank, and fails on all if it fails on one. */
  public static void together(Member world, Call call, Runnable work) {
    together(Company.of(world), call, work);
  }

  private static void together(Company world, Call call, Runnable work) {
    RuntimeException failure = null;
    try {
      work.run();
    } catch (CheckpointException | UncheckedIOException e) {
      failure = e;
    }
    String complaint = failure == null ? "" : String.valueOf(failure.getMessage());
    Map<Integer, byte[]> complaints =
        world.gather(
            call,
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
                "on rank " + rank + ", " + Fields.printable(new String(text, UTF_8)));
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

  /** The one member that takes a file: the rank that saved it, if it can. */
  private static int heir(CheckpointFile file, Map<Integer, List<CheckpointFile>> seen) {
    List<Integer> readers =
        seen.entrySet().stream()
            .filter(entry -> entry.getValue().contains(file))
            .map(Map.Entry::getKey)
            .toList();
    return readers.contains(file.rank()) ? file.rank() : readers.get(file.rank() % readers.size());
  }
}
