package io.gradwire.compress.internal.checkpoint;

import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Replaces a checkpoint file atomically, and fences off stale writers.
 *
 * <p>A writer creates its temporary file, lists the other temporary files, confirms that it may
 * still write, deletes the files it listed, and renames its own. If a writer freezes after
 * confirming, its successor lists and deletes its temporary file, so its rename fails. A writer
 * whose confirmation succeeds had no successor when it made its listing, so it never deletes a
 * successor's file.
 */
public final class AtomicFile {
  private static final Logger LOG = LoggerFactory.getLogger(AtomicFile.class);
  private static final Pattern URL_SCHEME = Pattern.compile("[a-z][a-z0-9]+:");

  private AtomicFile() {}

  /**
   * Rejects a path made from a URL such as {@code hdfs://host/job}. Java would treat it as a folder
   * {@code hdfs:} inside the working folder, which a cluster deletes when the job ends.
   */
  public static void requireNoUrl(Path path) {
    for (Path name : path) {
      if (URL_SCHEME.matcher(name.toString()).matches()) {
        throw new IllegalArgumentException(
            path
                + " looks like an address that starts with "
                + name
                + "//, but checkpoints are plain files; give a folder on a disk or on a"
                + " mounted file system");
      }
    }
  }

  static void replace(Path file, CheckpointWriter writer, Runnable beforeCommit) {
    requireNoUrl(file);
    Path folder = file.toAbsolutePath().getParent();
    if (folder == null || Files.isDirectory(file)) {
      throw failure(file, "it is a folder; name a file", new IOException(file + " is a folder"));
    }
    String prefix = "." + file.getFileName() + ".";
    Path temporary =
        folder.resolve(prefix + HexFormat.of().toHexDigits(new SecureRandom().nextLong()) + ".tmp");
    try {
      createFolder(folder);
      Files.createFile(temporary);
      try {
        write(writer, temporary);
        List<Path> others = listTemporaryFiles(folder, prefix);
        others.remove(temporary);
        beforeCommit.run();
        for (Path other : others) {
          Files.deleteIfExists(other);
        }
        commit(temporary, file);
      } finally {
        discard(temporary);
      }
    } catch (IOException e) {
      throw failure(
          file,
          describeFailure(e) + "; check that its folder is writable and that the disk has room",
          e);
    }
    syncFolder(folder);
  }

  /** Describes an I/O failure. For the commonest failures the JDK's message is only a path. */
  public static String describeFailure(IOException e) {
    if (e instanceof AccessDeniedException) {
      return "no permission for " + e.getMessage();
    }
    if (e instanceof NoSuchFileException) {
      return e.getMessage() + " does not exist";
    }
    if (e instanceof FileAlreadyExistsException) {
      return "the file " + e.getMessage() + " is in the way";
    }
    return String.valueOf(e.getMessage());
  }

  /**
   * Creates a folder and its parents. Syncs each parent, so that a new folder survives a power cut.
   */
  public static void createFolder(Path folder) throws IOException {
    Path parent = folder.getParent();
    if (parent != null && !Files.isDirectory(folder)) {
      createFolder(parent);
      Files.createDirectories(folder);
      syncFolder(parent);
    }
  }

  /**
   * Uses a stream, because an interrupt would close a channel, and an interrupted worker must still
   * save.
   */
  private static void write(CheckpointWriter writer, Path temporary) throws IOException {
    try (FileOutputStream stream = new FileOutputStream(temporary.toFile())) {
      OutputStream buffered = new BufferedOutputStream(stream);
      writer.writeTo(buffered);
      buffered.flush();
      stream.getFD().sync();
    }
  }

  private static List<Path> listTemporaryFiles(Path folder, String prefix) throws IOException {
    Pattern name = Pattern.compile(Pattern.quote(prefix) + "[0-9a-f]{16}\\.tmp");
    List<Path> found = new ArrayList<>();
    try (DirectoryStream<Path> listing =
        Files.newDirectoryStream(
            folder, path -> name.matcher(String.valueOf(path.getFileName())).matches())) {
      listing.forEach(found::add);
    } catch (DirectoryIteratorException e) {
      throw e.getCause();
    }
    return found;
  }

  private static void commit(Path temporary, Path file) throws IOException {
    try {
      Files.move(temporary, file, StandardCopyOption.ATOMIC_MOVE);
    } catch (NoSuchFileException e) {
      throw failure(
          file,
          "another writer is saving to the same file; give each running worker its own file",
          e);
    }
  }

  private static void discard(Path temporary) {
    try {
      Files.deleteIfExists(temporary);
    } catch (IOException e) {
      LOG.warn("cannot delete {}: {}; the next save will", temporary, describeFailure(e));
    }
  }

  /**
   * Syncs a folder to disk. Some systems cannot, which is only logged, because the change has
   * already been made.
   */
  public static void syncFolder(Path folder) {
    boolean interrupted = false;
    for (boolean done = false; !done; ) {
      interrupted |= Thread.interrupted();
      done = true;
      try (FileChannel channel = FileChannel.open(folder)) {
        channel.force(true);
      } catch (ClosedByInterruptException e) {
        done = false;
      } catch (AccessDeniedException e) {
        LOG.debug("cannot open the folder {} to sync it, as is usual on Windows", folder);
      } catch (IOException e) {
        LOG.warn(
            "cannot sync the folder {}: {}; a power cut may undo this save",
            folder,
            describeFailure(e));
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private static UncheckedIOException failure(Path file, String problem, IOException cause) {
    return new UncheckedIOException(file + ": cannot save the checkpoint: " + problem, cause);
  }
}
