package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A folder of checkpoints, which other workers may be writing to and deleting from. */
public record CheckpointFolder(Path path) implements CheckpointStore {
  private static final Logger LOG = LoggerFactory.getLogger(CheckpointFolder.class);

  /** The extensions of the files that a save writes. Other files are the user's. */
  private static final List<String> ENDINGS =
      List.of("seal", "checkpoint", "in.buffers", "out.buffers");

  private static final Pattern TEMPORARY = Pattern.compile("\\..*\\.\\p{XDigit}+\\.tmp");

  /** Lists a folder. A folder that does not exist is treated as empty. */
  public static List<Path> entries(Path folder) {
    if (Files.notExists(folder)) {
      AtomicFile.requireNoUrl(folder);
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

  private Stream<String> names() {
    return entries(path).stream().map(entry -> String.valueOf(entry.getFileName()));
  }

  public Path resolve(CheckpointFileName file) {
    return path.resolve(file.name());
  }

  @Override
  public List<CheckpointFileName> list() {
    return names()
        .flatMap(
            name ->
                CheckpointFileName.parsePrefix(name)
                    .filter(file -> file.name().equals(name))
                    .stream())
        .filter(file -> !Files.isDirectory(resolve(file)))
        .toList();
  }

  @Override
  public void seal(CheckpointId id) {
    Path seal = resolve(id.seal());
    try {
      Files.createFile(seal);
      AtomicFile.syncFolder(path);
    } catch (FileAlreadyExistsException e) {
      LOG.debug("A worker that shares the folder has written {}", seal);
    } catch (IOException e) {
      LOG.warn("Cannot write {}: {}", seal, AtomicFile.describeFailure(e));
    }
  }

  /** Deletes the seal first, so that a crash never leaves a seal with only some of its files. */
  @Override
  public void delete(CheckpointId id) {
    remove(resolve(id.seal()));
    removeAll(
        name ->
            CheckpointFileName.parsePrefix(name)
                .filter(file -> file.id().equals(id))
                .filter(file -> ENDINGS.stream().map(file::name).anyMatch(name::equals))
                .isPresent());
  }

  /** Deletes the temporary files that killed writers have left, for the files that match. */
  public void deleteTemporaries(Predicate<CheckpointFileName> abandoned) {
    removeAll(
        name ->
            Optional.of(name)
                .filter(TEMPORARY.asMatchPredicate())
                .flatMap(temporary -> CheckpointFileName.parsePrefix(temporary.substring(1)))
                .filter(abandoned)
                .isPresent());
  }

  private void removeAll(Predicate<String> unwanted) {
    try {
      names().filter(unwanted).map(path::resolve).forEach(CheckpointFolder::remove);
    } catch (CheckpointException | UncheckedIOException e) {
      LOG.warn("Cannot remove old checkpoints: {}", e.getMessage());
    }
  }

  private static void remove(Path file) {
    try {
      Files.deleteIfExists(file);
    } catch (IOException e) {
      LOG.warn("Cannot remove the old checkpoint {}: {}", file, e.toString());
    }
  }
}
