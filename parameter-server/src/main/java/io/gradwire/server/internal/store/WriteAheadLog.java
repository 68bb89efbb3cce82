package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The log of a {@link FileJournal}: a sequence of checkpoint containers, each behind a header.
 *
 * <pre>
 * | header's offset u64 | container's length u64 | synced length u64 | CRC-32C of these u32 | container |
 * </pre>
 *
 * A crash can leave arbitrary bytes after the last sync, and recovery drops them. Each header
 * records how much of the log had been synced when it was written. So a bad record within the
 * synced length of a later header is damage, and is not dropped. A header without a container,
 * called a <em>seal</em>, follows each sync to cover the last records.
 */
@SuppressWarnings("ByteBufferBackingArray") // The buffers are allocated here, on the heap.
final class WriteAheadLog {
  private static final Logger LOG = LoggerFactory.getLogger(WriteAheadLog.class);
  private static final int CHECKED_BYTES = 3 * Long.BYTES;
  private static final int HEADER_BYTES = CHECKED_BYTES + Integer.BYTES;
  private static final int BUFFER_BYTES = 1 << 16;

  private final Path path;

  /** Not a channel, which an interrupt would close. */
  private @Nullable RandomAccessFile file;

  private @Nullable OutputStream out;
  private long size;
  private long syncedLength;

  /** Whether no record has been appended since the last seal. */
  private boolean sealed = true;

  WriteAheadLog(Path path) {
    this.path = path;
  }

  Path path() {
    return path;
  }

  long size() {
    return size;
  }

  private interface FileAction {
    void run(RandomAccessFile file) throws IOException;
  }

  private void run(String verb, FileAction action) {
    try {
      if (file == null) {
        file = new RandomAccessFile(path.toFile(), "rw");
        out = new BufferedOutputStream(new FileOutputStream(file.getFD()), BUFFER_BYTES);
      }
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

  void create() {
    run("create", unused -> {});
  }

  private static ByteBuffer buffer(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static int checksum(ByteBuffer bytes, int at) {
    CRC32C crc = new CRC32C();
    crc.update(bytes.array(), at, CHECKED_BYTES);
    return (int) crc.getValue();
  }

  private static boolean isHeader(ByteBuffer bytes, int at, long offset) {
    return bytes.getLong(at) == offset && bytes.getInt(at + CHECKED_BYTES) == checksum(bytes, at);
  }

  private void writeHeader(long length) throws IOException {
    ByteBuffer header = buffer(HEADER_BYTES).putLong(size).putLong(length).putLong(syncedLength);
    requireNonNull(out).write(header.putInt(checksum(header, 0)).array());
    size += HEADER_BYTES + length;
    sealed = length == 0;
  }

  void append(CheckpointWriter record) {
    run(
        "write",
        unused -> {
          writeHeader(record.size());
          record.writeTo(requireNonNull(out));
        });
  }

  void sync() {
    if (!sealed) {
      run(
          "write",
          openFile -> {
            requireNonNull(out).flush();
            openFile.getFD().sync();
            syncedLength = size;
            seal();
          });
    }
  }

  /**
   * Writes a seal without syncing it, so it survives a killed process but perhaps not a power cut.
   */
  private void seal() throws IOException {
    writeHeader(0);
    requireNonNull(out).flush();
  }

  void clear() {
    run(
        "empty",
        openFile -> {
          requireNonNull(out).flush();
          truncate(openFile, 0);
          sealed = true;
        });
  }

  private void truncate(RandomAccessFile openFile, long length) throws IOException {
    openFile.setLength(length);
    openFile.seek(length);
    openFile.getFD().sync();
    size = length;
    syncedLength = length;
  }

  /**
   * Reads the records, and then truncates the incomplete tail that a crash may have left.
   *
   * @param requireComplete runs before the truncation, and may throw to refuse the log
   * @param acknowledged the file that error messages tell the user to delete, to continue without
   *     some records
   */
  void replay(Consumer<CheckpointEntryReader> reader, Runnable requireComplete, Path acknowledged) {
    if (Files.notExists(path)) {
      throw new CheckpointException(
          path
              + " is missing, and with it the pushes since the snapshot; put it back, or create it"
              + " empty and delete "
              + acknowledged
              + " to go on without them");
    }
    run(
        "read",
        openFile -> {
          PagedFrame bytes = new PagedFrame();
          long at = 0;
          while (read(openFile, at, bytes)) {
            if (bytes.size() > 0) {
              CheckpointEntryReader in = parseRecord(bytes, at);
              if (in == null) {
                break;
              }
              reader.accept(in);
            }
            sealed = bytes.size() == 0;
            at += HEADER_BYTES + bytes.size();
          }
          requireUnsynced(openFile, at, acknowledged);
          requireComplete.run();
          if (at < openFile.length()) {
            LOG.info("Dropping the unfinished last {} bytes of {}", openFile.length() - at, path);
          }
          truncate(openFile, at);
          if (!sealed) {
            seal();
          }
        });
  }

  /** Reads the header at an offset and its container, and returns whether both are complete. */
  private static boolean read(RandomAccessFile openFile, long at, PagedFrame bytes)
      throws IOException {
    long remaining = openFile.length() - at - HEADER_BYTES;
    if (remaining < 0) {
      return false;
    }
    ByteBuffer header = buffer(HEADER_BYTES);
    openFile.seek(at);
    openFile.readFully(header.array());
    long length = header.getLong(Long.BYTES);
    if (!isHeader(header, 0, at) || length < 0 || length > remaining) {
      return false;
    }
    bytes.resizeKeepingCapacity(length);
    byte[] chunk = new byte[(int) Math.min(length, BUFFER_BYTES)];
    for (long done = 0; done < length; done += chunk.length) {
      int count = (int) Math.min(chunk.length, length - done);
      openFile.readFully(chunk, 0, count);
      bytes.write(done, chunk, count);
    }
    return true;
  }

  /** Parses a record, or returns null if the bytes are not a valid one. */
  private @Nullable CheckpointEntryReader parseRecord(PagedFrame bytes, long at) {
    try {
      return CheckpointEntryReader.of(bytes, ShardJournal.RECORD, path + " at byte " + at);
    } catch (CheckpointException e) {
      return null;
    }
  }

  private void requireUnsynced(RandomAccessFile openFile, long badOffset, Path acknowledged)
      throws IOException {
    ByteBuffer window = buffer(BUFFER_BYTES + HEADER_BYTES);
    for (long start = badOffset; start + HEADER_BYTES <= openFile.length(); start += BUFFER_BYTES) {
      int count = (int) Math.min(window.capacity(), openFile.length() - start);
      openFile.seek(start);
      openFile.readFully(window.array(), 0, count);
      for (int at = 0; at + HEADER_BYTES <= count; at++) {
        if (isHeader(window, at, start + at) && window.getLong(at + 2 * Long.BYTES) > badOffset) {
          throw new CheckpointException(
              String.format(
                  Locale.ROOT,
                  "%s is damaged at byte %d, before pushes that were acknowledged; restore the"
                      + " folder from a copy, or cut the file to that length and delete %s to go on"
                      + " without them",
                  path,
                  badOffset,
                  acknowledged));
        }
      }
    }
  }

  /** Closes the file without syncing, so unsynced records may be lost. */
  void close() {
    try {
      if (file != null) {
        file.close();
      }
    } catch (IOException e) {
      LOG.warn("Cannot close {}: {}", path, AtomicFile.describeFailure(e));
    }
    file = null;
    out = null;
  }
}
