package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/** Finds a checkpoint's files, whose names have random parts. */
final class SavedCheckpointFiles {
  private SavedCheckpointFiles() {}

  /** The files of a step whose names continue with the given pattern. */
  static List<Path> all(Path folder, int step, String pattern) {
    String start = String.format(Locale.ROOT, "step-%09d\\.", step);
    return Stream.of(folder.toFile().list())
        .filter(name -> name.matches(start + pattern))
        .sorted()
        .map(folder::resolve)
        .toList();
  }

  static Path ofRank(Path folder, int step, int rank) {
    List<Path> files = all(folder, step, "rank-" + rank + "\\..*checkpoint");
    assertThat(files).hasSize(1);
    return files.get(0);
  }

  static void delete(Path folder, int step, String pattern) {
    assertThat(all(folder, step, pattern)).isNotEmpty().allMatch(file -> file.toFile().delete());
  }

  /** The steps of which there are files. */
  static List<Integer> steps(Path folder) {
    return Stream.of(folder.toFile().list())
        .map(name -> Integer.parseInt(name.substring(5, 14)))
        .distinct()
        .sorted()
        .toList();
  }
}
