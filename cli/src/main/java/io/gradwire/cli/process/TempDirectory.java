package io.gradwire.cli.process;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.stream.Stream;

/**
 * A temporary folder that is deleted with its contents when it is closed or this JVM shuts down.
 */
public final class TempDirectory implements AutoCloseable {
  private final Path folder;

  public TempDirectory(String prefix) {
    try {
      folder = Files.createTempDirectory(prefix);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot make a temporary folder (%s); set -Djava.io.tmpdir in JAVA_OPTS",
              e.getMessage()),
          e);
    }
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  public Path folder() {
    return folder;
  }

  private static void delete(File file) {
    Stream.ofNullable(file.listFiles()).flatMap(Stream::of).forEach(TempDirectory::delete);
    file.delete();
  }

  @Override
  public synchronized void close() {
    delete(folder.toFile());
  }
}
