package io.gradwire.server.internal.store;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.Locale;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * A file of a {@link FileJournal} that stays open from its first use, which creates it. It is not a
 * channel, which an interrupt would close.
 */
final class JournalFile {
  interface Action {
    void run(RandomAccessFile file) throws IOException;
  }

  final Path path;
  private @Nullable RandomAccessFile file;

  JournalFile(Path path) {
    this.path = path;
  }

  /** The CRC-32C of some bytes of a heap buffer. */
  @SuppressWarnings("ByteBufferBackingArray") // The buffer comes from newBuffer.
  static int checksum(ByteBuffer bytes, int at, int length) {
    CRC32C crc = new CRC32C();
    crc.update(bytes.array(), at, length);
    return (int) crc.getValue();
  }

  static ByteBuffer newBuffer(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Runs an action on the open file. The verb names the action in an error. */
  void run(String verb, Action action) {
    try {
      file = file == null ? new RandomAccessFile(path.toFile(), "rw") : file;
      action.run(file);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot %s %s: %s; check that the folder is writable and that the disk has room",
              verb,
              path,
              AtomicFile.describeFailure(e)),
          e);
    }
  }

  void close() {
    try {
      if (file != null) {
        file.close();
      }
    } catch (IOException e) {
      LoggerFactory.getLogger(JournalFile.class)
          .warn("Cannot close {}: {}", path, AtomicFile.describeFailure(e));
    }
  }
}
