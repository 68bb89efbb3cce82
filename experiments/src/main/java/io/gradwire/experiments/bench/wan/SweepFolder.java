package io.gradwire.experiments.bench.wan;

import static io.gradwire.cli.common.FlagChecks.badInput;
import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;

import com.google.gson.JsonParser;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;

/**
 * Stores a sweep's results and reports in a folder that it locks. The operating system releases the
 * lock when the process dies.
 *
 * <p>Each cell's result is a separate checkpoint file that also holds the sweep's settings. No file
 * depends on another, so a damaged file costs only its own cell.
 */
final class SweepFolder implements AutoCloseable {
  static final String KIND = "sweep cell";
  static final int VERSION = 1;

  private static final String CELLS = "cells";
  private static final String SUFFIX = ".checkpoint";
  private static final String SETTING_PREFIX = "setting ";
  private static final Pattern LOCAL_SPEC = Pattern.compile("(local|diloco):[-\\w=.,]+");
  private static final List<String> FIRST_RELEASE_DEFAULTS =
      List.of(
          "every=1", "density=0.002", "bits=4", "keep=1", "decay=1", "overlap=true", "rate=1.4");

  private final Path folder;
  private final Map<String, String> settings;
  private final ExclusiveFileLock lock;

  private SweepFolder(Path folder, Map<String, String> settings, ExclusiveFileLock lock) {
    this.folder = folder;
    this.settings = settings;
    this.lock = lock;
  }

  /** Creates and locks the folder. {@code reports} names the files that the run will overwrite. */
  static SweepFolder acquire(
      Path folder, Map<String, String> settings, Collection<String> reports) {
    for (String report : reports) {
      if (Files.exists(folder.resolve(report)) && !Files.isDirectory(folder.resolve(CELLS))) {
        throw badInput(
            "%s holds no sweep to resume, but a %s that a new one would replace; give another"
                + " --out",
            folder, report);
      }
    }
    try {
      Path cells = folder.toAbsolutePath().resolve(CELLS);
      AtomicFile.createFolder(cells);
      return new SweepFolder(
          folder, settings, new ExclusiveFileLock(cells.resolve("guard"), cells.resolve("lock")));
    } catch (ExclusiveFileLock.HeldException e) {
      throw new IllegalArgumentException(
          folder + " is in use by a sweep that is running; wait for it, or give another --out", e);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "cannot write to %s (%s); give --out a folder that you may write to",
              folder,
              AtomicFile.describeFailure(e)),
          e);
    }
  }

  private Path fileOf(long index) {
    return folder.resolve(CELLS).resolve(String.format(Locale.ROOT, "%04d", index + 1) + SUFFIX);
  }

  /**
   * Reads the stored results, by cell index. Never modifies the folder, even if a file is damaged.
   */
  Map<Integer, SweepCellResult> read() {
    Map<Integer, SweepCellResult> outcomes = new HashMap<>();
    try (DirectoryStream<Path> files =
        Files.newDirectoryStream(folder.resolve(CELLS), "[0-9][0-9][0-9][0-9]" + SUFFIX)) {
      for (Path file : files) {
        try (CheckpointEntryReader saved = CheckpointEntryReader.open(file, KIND)) {
          requireSameSweep(saved, file);
          outcomes.put((int) saved.number("index"), readResult(saved));
        } catch (CheckpointException e) {
          throw new IllegalArgumentException(
              e.getMessage() + ". If you delete that file, only its cell runs again.", e);
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot list " + folder + ": " + AtomicFile.describeFailure(e), e);
    }
    return outcomes;
  }

  private void requireSameSweep(CheckpointEntryReader saved, Path file) {
    if (saved.number("version") > VERSION) {
      throw saved.error(
          String.format(
              Locale.ROOT,
              "it is too new: it has version %d and this gradwire reads up to %d; upgrade gradwire",
              saved.number("version"),
              VERSION));
    }
    settings.forEach(
        (flag, current) -> {
          String stored = saved.text(SETTING_PREFIX + flag);
          if (!stored.equals(current) && !stored.equals(asFirstReleaseWrote(current))) {
            throw badInput(
                "%s holds another sweep: its %s is \"%s\", and this one's is \"%s\"; give the"
                    + " same flags and variables to resume it, or another --out",
                folder, flag, stored, current);
          }
        });
    if (!file.equals(fileOf(saved.number("index")))) {
      throw saved.error("it was saved as " + fileOf(saved.number("index")) + "; move it back");
    }
  }

  /** The first release had fewer options for local updates, and fixed numbers in place of auto. */
  static String asFirstReleaseWrote(String setting) {
    return LOCAL_SPEC
        .matcher(setting)
        .replaceAll(
            spec -> {
              String text =
                  spec.group()
                      .replaceAll(
                          "(saving|merged|select|warmup|lead|drift|window|bound)=[^,]*,", "");
              for (String option : FIRST_RELEASE_DEFAULTS) {
                text = text.replace(option.replaceAll("=.*", "=auto"), option);
              }
              return text;
            });
  }

  private static SweepCellResult readResult(CheckpointEntryReader saved) {
    return new SweepCellResult(
        JsonParser.parseString(saved.text("results")).getAsJsonArray(),
        saved.has("error") ? saved.text("error") : null,
        saved.number("milliseconds") / 1e3,
        saved.text("finished"),
        new MachineInfo(
            saved.text("machine"),
            (int) saved.number("cores"),
            saved.text("jdk"),
            saved.text("gradwire")));
  }

  void save(int index, SweepCellResult outcome) {
    CheckpointWriter writer =
        new CheckpointWriter(KIND)
            .put("version", VERSION)
            .put("index", index)
            .put("results", outcome.results().toString())
            .put("milliseconds", Math.round(1e3 * outcome.seconds()))
            .put("finished", outcome.finished())
            .put("machine", outcome.machine().description())
            .put("cores", outcome.machine().cores())
            .put("jdk", outcome.machine().jdk())
            .put("gradwire", outcome.machine().version());
    if (outcome.error() != null) {
      writer.put("error", outcome.error());
    }
    settings.forEach((flag, value) -> writer.put(SETTING_PREFIX + flag, value));
    writer.save(fileOf(index));
  }

  /** Replaces a report atomically. It is not synced to disk, because every run regenerates it. */
  void writeReport(String name, String text) {
    Path file = folder.resolve(name);
    try {
      Path draft = Files.writeString(folder.resolve(CELLS).resolve("report.tmp"), text);
      Files.move(draft, file, ATOMIC_MOVE);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot write %s (%s); the finished cells are kept, so fix the cause and run the"
                  + " same command again",
              file,
              AtomicFile.describeFailure(e)),
          e);
    }
  }

  @Override
  public void close() {
    try {
      lock.close();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot unlock " + folder + ": " + AtomicFile.describeFailure(e), e);
    }
  }
}
