package io.gradwire.cli.process;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A temporary folder, made at its first use, that is deleted with its contents when it is closed or
 * this JVM shuts down.
 */
public final class TempDirectory implements AutoCloseable {
  private final String prefix;
  private @Nullable Path folder;

  public TempDirectory(String prefix) {
    this.prefix = prefix;
  }

  public synchronized Path folder() {
    if (folder == null) {
      try {
        folder = Files.createTempDirectory(prefix);
      } catch (IOException e) {
        throw new UncheckedIOException(
            "cannot make a temporary folder ("
                + e.getMessage()
                + "); set -Djava.io.tmpdir in JAVA_OPTS",
            e);
      }
      Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    }
    return folder;
  }

  private static void delete(File file) {
    Stream.ofNullable(file.listFiles()).flatMap(Stream::of).forEach(TempDirectory::delete);
    file.delete();
  }

  @Override
  public synchronized void close() {
    if (folder != null) {
      delete(folder.toFile());
    }
  }
}
