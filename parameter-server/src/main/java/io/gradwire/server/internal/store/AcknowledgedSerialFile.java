package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * A file with the serial of the last log record that may have been acknowledged to a client. It
 * lets {@link FileJournal} distinguish a log that has lost synced records from one that a crash cut
 * short.
 *
 * <pre>
 * | serial u64 | CRC-32C of the serial u32 |
 * </pre>
 *
 * The file is overwritten after each sync of the log, and is not synced itself. So after a power
 * cut it may be behind the log, but never ahead.
 */
@SuppressWarnings("ByteBufferBackingArray") // The buffers are allocated here, on the heap.
final class AcknowledgedSerialFile {
  private static final int BYTES = Long.BYTES + Integer.BYTES;

  private final Path path;

  /** Not a channel, which an interrupt would close. */
  private @Nullable RandomAccessFile file;

  private long written = -1;

  AcknowledgedSerialFile(Path path) {
    this.path = path;
  }

  Path path() {
    return path;
  }

  private static byte[] encode(long serial) {
    ByteBuffer bytes = ByteBuffer.allocate(BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(serial);
    CRC32C crc = new CRC32C();
    crc.update(bytes.array(), 0, Long.BYTES);
    return bytes.putInt((int) crc.getValue()).array();
  }

  /** Returns the serial, or 0 if the file is missing or a crash has left it empty. */
  long read() {
    try {
      if (Files.notExists(path) || Files.size(path) == 0) {
        return 0;
      }
      if (Files.size(path) == BYTES) {
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(path)).order(ByteOrder.LITTLE_ENDIAN);
        long serial = bytes.getLong(0);
        if (bytes.equals(ByteBuffer.wrap(encode(serial)))) {
          return serial;
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot read " + path + ": " + AtomicFile.describeFailure(e), e);
    }
    throw new CheckpointException(
        path
            + " is damaged, so the server cannot tell whether its log is whole; restore the folder"
            + " from a copy, or delete that file to go on with what the log holds");
  }

  /** Records that the log is durable up to this serial. */
  void write(long serial) {
    if (serial == written) {
      return;
    }
    try {
      file = file == null ? new RandomAccessFile(path.toFile(), "rw") : file;
      file.seek(0);
      file.write(encode(serial));
      if (written < 0) {
        // Sync the first write. Otherwise a power cut could leave a new file with its length but
        // not its bytes.
        file.getFD().sync();
      }
      written = serial;
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot write "
              + path
              + ": "
              + AtomicFile.describeFailure(e)
              + "; check that the folder is writable and that the disk has room",
          e);
    }
  }

  void close() {
    try {
      if (file != null) {
        file.close();
      }
    } catch (IOException e) {
      LoggerFactory.getLogger(AcknowledgedSerialFile.class)
          .warn("Cannot close {}: {}", path, AtomicFile.describeFailure(e));
    }
    file = null;
  }
}
