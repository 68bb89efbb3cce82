package io.gradwire.training.internal;

import io.gradwire.compress.CheckpointException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.function.IntPredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * The name of one rank's file in a checkpoint folder. The name alone tells which files belong
 * together, and whether they are all there.
 *
 * @param members how many ranks were in the group when it was saved
 */
public record CheckpointFile(long step, int members, int rank) {
  private static final int BYTES = Long.BYTES + 2 * Integer.BYTES;

  private static final Pattern NAME =
      Pattern.compile("step-(\\d{1,18})\\.rank-(\\d{1,5})\\.of-([1-9]\\d{0,4})\\.checkpoint");

  private static final Pattern UNFINISHED =
      Pattern.compile(
          "\\.step-(\\d{1,18})\\.rank-(\\d{1,5})\\..*\\.checkpoint\\.\\p{XDigit}+\\.tmp");

  /** What writers that were killed have left of steps before this one. */
  static List<Path> unfinished(List<Path> entries, long step, IntPredicate ranks) {
    return entries.stream()
        .filter(
            path -> {
              Matcher name = UNFINISHED.matcher(String.valueOf(path.getFileName()));
              return name.matches()
                  && Long.parseLong(name.group(1)) < step
                  && ranks.test(Integer.parseInt(name.group(2)));
            })
        .toList();
  }

  /** The files among a folder's entries, newest first. */
  static List<CheckpointFile> list(Path folder, List<Path> entries) {
    List<CheckpointFile> found = new ArrayList<>();
    for (Path path : entries) {
      Matcher name = NAME.matcher(String.valueOf(path.getFileName()));
      if (name.matches()) {
        CheckpointFile file =
            new CheckpointFile(
                Long.parseLong(name.group(1)),
                Integer.parseInt(name.group(3)),
                Integer.parseInt(name.group(2)));
        if (file.in(folder).equals(path)) {
          found.add(file);
        }
      }
    }
    found.sort(
        Comparator.comparingLong(CheckpointFile::step)
            .reversed()
            .thenComparingInt(CheckpointFile::members)
            .thenComparingInt(CheckpointFile::rank));
    return found;
  }

  /** A folder that does not exist has none. */
  public static List<Path> entries(Path folder) {
    if (Files.notExists(folder)) {
      return List.of();
    }
    if (Files.isRegularFile(folder)) {
      throw new CheckpointException(
          folder
              + " is a file, but a replica's checkpoint is a folder with a file for each rank; give"
              + " a folder");
    }
    try (Stream<Path> files = Files.list(folder)) {
      return files.toList();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot list " + folder + " (" + e + "); check its permissions", e);
    }
  }

  Path in(Path folder) {
    return folder.resolve(
        String.format(Locale.ROOT, "step-%09d.rank-%d.of-%d.checkpoint", step, rank, members));
  }

  boolean belongsWith(CheckpointFile other) {
    return step == other.step && members == other.members;
  }

  byte[] encode() {
    return ByteBuffer.allocate(BYTES).putLong(step).putInt(members).putInt(rank).array();
  }

  /** Reads encoded names, end to end. */
  static List<CheckpointFile> decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(bytes);
    return Stream.generate(() -> new CheckpointFile(in.getLong(), in.getInt(), in.getInt()))
        .limit(bytes.length / BYTES)
        .toList();
  }
}
