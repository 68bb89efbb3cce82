package io.gradwire.server.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/**
 * Stores a server's tensors in a folder, each in a {@link FileJournal}. Only one server at a time
 * may use the folder.
 */
public final class ServerFolderStorage implements ServerStorage {
  private static final Pattern TENSOR_FILE =
      Pattern.compile("(tensor-\\p{XDigit}{32})\\.(?:snapshot|acked)");

  /** Matches the temporary file that is left if a server is killed while writing a snapshot. */
  private static final String UNFINISHED_SNAPSHOTS = ".tensor-*.snapshot.*.tmp";

  private final Path folder;
  private final ExclusiveFileLock lock;

  /**
   * Locks the folder, and creates it if needed.
   *
   * @throws UncheckedIOException if the folder is unusable, or another server holds it
   */
  public ServerFolderStorage(Path folder) {
    this.folder = folder;
    try {
      AtomicFile.createFolder(folder.toAbsolutePath());
      lock = new ExclusiveFileLock(folder.resolve("guard"), folder.resolve("lock"));
    } catch (IOException e) {
      String reason =
          e instanceof ExclusiveFileLock.HeldException
              ? "another server keeps its state there; give each server a folder of its own"
              : AtomicFile.describeFailure(e);
      throw new UncheckedIOException(
          "cannot keep the server's state in " + folder + ": " + reason, e);
    }
  }

  private void deleteUnfinishedSnapshots() throws IOException {
    try (DirectoryStream<Path> files = Files.newDirectoryStream(folder, UNFINISHED_SNAPSHOTS)) {
      for (Path file : files) {
        Files.deleteIfExists(file);
      }
    }
  }

  @Override
  public List<ServerShardJournal> journals() {
    try (Stream<Path> files = Files.list(folder)) {
      deleteUnfinishedSnapshots();
      return files
          .map(file -> TENSOR_FILE.matcher(String.valueOf(file.getFileName())))
          .filter(Matcher::matches)
          .map(name -> name.group(1))
          .distinct()
          .sorted()
          .<ServerShardJournal>map(stem -> new FileJournal(folder, stem))
          .toList();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot list " + folder + ": " + AtomicFile.describeFailure(e), e);
    }
  }

  @Override
  public ServerShardJournal create(String name) {
    // A hash of the name is a valid file name on every file system.
    String stem =
        "tensor-" + UUID.nameUUIDFromBytes(name.getBytes(UTF_8)).toString().replace("-", "");
    ServerShardJournal journal = new FileJournal(folder, stem);
    journal.delete();
    return journal;
  }

  @Override
  public void close() {
    try {
      lock.close();
    } catch (IOException e) {
      LoggerFactory.getLogger(ServerFolderStorage.class)
          .warn("Cannot unlock {}: {}", folder, AtomicFile.describeFailure(e));
    }
  }
}
