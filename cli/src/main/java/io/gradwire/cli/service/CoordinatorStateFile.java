package io.gradwire.cli.service;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.checkpoint.ExclusiveFileLock;
import java.io.IOException;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Names and locks the file in which a coordinator keeps its view. */
final class CoordinatorStateFile {
  /** Leaves room in the file name for the port and the suffixes. */
  private static final int MAX_JOB_CHARS = 100;

  private CoordinatorStateFile() {}

  /** The state file to use without {@code --state}, in the working directory. */
  static Path defaultPath(String job, int port) {
    String name = URLEncoder.encode(job, UTF_8).replace("*", "%2A");
    return Path.of(
        String.format(
            Locale.ROOT,
            "gradwire-%s-%d.view",
            name.substring(0, Math.min(name.length(), MAX_JOB_CHARS)),
            port));
  }

  /**
   * Takes the lock, and checks that the folder is writable now and not at the first view change.
   * The lock is held on separate files, because each view replaces the state file.
   */
  static ExclusiveFileLock lock(Path file) {
    if (Files.exists(file) && !Files.isRegularFile(file)) {
      throw new IllegalArgumentException(
          "the state file " + file + " is not a plain file; give --state a file's name");
    }
    try {
      Path folder = Files.createDirectories(requireNonNull(file.toAbsolutePath().getParent()));
      Files.delete(Files.createTempFile(folder, "probe", ".tmp"));
      return new ExclusiveFileLock(Path.of(file + ".guard"), Path.of(file + ".lock"));
    } catch (ExclusiveFileLock.HeldException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the state file %s is in use by another coordinator; stop that one, or give each its"
                  + " own --state",
              file),
          e);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the state file %s cannot be written (%s); give --state a file in a folder that you"
                  + " may write to",
              file,
              e.getMessage()),
          e);
    }
  }
}
