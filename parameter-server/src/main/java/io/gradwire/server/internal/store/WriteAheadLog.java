package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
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

  private final JournalFile logFile;
  private @Nullable OutputStream out;
  private long size;
  private long syncedLength;

  /** Whether no record has been appended since the last seal. */
  private boolean sealed = true;

  WriteAheadLog(JournalFile logFile) {
    this.logFile = logFile;
  }

  /** The length of the valid records and seals. */
  long size() {
    return size;
  }

  private OutputStream streamTo(RandomAccessFile file) throws IOException {
    if (out == null) {
      out = new BufferedOutputStream(new FileOutputStream(file.getFD()), BUFFER_BYTES);
    }
    return out;
  }

  private static boolean isHeader(ByteBuffer bytes, int at, long offset) {
    return bytes.getLong(at) == offset
        && bytes.getInt(at + CHECKED_BYTES) == JournalFile.checksum(bytes, at, CHECKED_BYTES);
  }

  private void writeHeader(RandomAccessFile file, long length) throws IOException {
    ByteBuffer header = JournalFile.newBuffer(HEADER_BYTES);
    header.putLong(size).putLong(length).putLong(syncedLength);
    streamTo(file).write(header.putInt(JournalFile.checksum(header, 0, CHECKED_BYTES)).array());
    size += HEADER_BYTES + length;
    sealed = length == 0;
  }

  void append(CheckpointWriter record) {
    logFile.run(
        "write",
        file -> {
          writeHeader(file, record.size());
          record.writeTo(streamTo(file));
        });
  }

  void sync() {
    if (!sealed) {
      logFile.run("write", this::syncAndSeal);
    }
  }

  /** The seal is not synced, so it survives a killed process but perhaps not a power cut. */
  private void syncAndSeal(RandomAccessFile file) throws IOException {
    streamTo(file).flush();
    file.getFD().sync();
    syncedLength = size;
    if (!sealed) {
      writeHeader(file, 0);
      streamTo(file).flush();
    }
  }

  void clear() {
    size = 0;
    sealed = true;
    logFile.run("empty", this::truncate);
  }

  private void truncate(RandomAccessFile file) throws IOException {
    streamTo(file).flush();
    file.setLength(size);
    file.seek(size);
    syncAndSeal(file);
  }

  /** Reads the records up to the first that is incomplete or invalid, where the tail begins. */
  void replay(Consumer<CheckpointEntryReader> reader) {
    logFile.run(
        "read",
        file -> {
          PagedFrame bytes = new PagedFrame();
          while (readNext(file, bytes)) {
            if (bytes.size() > 0) {
              CheckpointEntryReader in = parseRecord(bytes);
              if (in == null) {
                return;
              }
              reader.accept(in);
            }
            sealed = bytes.size() == 0;
            size += HEADER_BYTES + bytes.size();
          }
        });
  }

  /** Reads the next header and its container, and returns whether both are complete. */
  private boolean readNext(RandomAccessFile file, PagedFrame bytes) throws IOException {
    long remaining = file.length() - size - HEADER_BYTES;
    if (remaining < 0) {
      return false;
    }
    ByteBuffer header = JournalFile.newBuffer(HEADER_BYTES);
    file.seek(size);
    file.readFully(header.array());
    long length = header.getLong(Long.BYTES);
    if (!isHeader(header, 0, size) || length < 0 || length > remaining) {
      return false;
    }
    bytes.resizeKeepingCapacity(length);
    byte[] chunk = new byte[(int) Math.min(length, BUFFER_BYTES)];
    for (long done = 0; done < length; done += chunk.length) {
      int count = (int) Math.min(chunk.length, length - done);
      file.readFully(chunk, 0, count);
      bytes.write(done, chunk, count);
    }
    return true;
  }

  /** Parses a record, or returns null if the bytes are not a valid one. */
  private @Nullable CheckpointEntryReader parseRecord(PagedFrame bytes) {
    try {
      return CheckpointEntryReader.of(
          bytes, ServerShardJournal.RECORD, logFile.path + " at byte " + size);
    } catch (CheckpointException e) {
      return null;
    }
  }

  /** Whether a header in the tail that {@link #replay} left says that the tail had been synced. */
  boolean hasSyncedTail() {
    AtomicBoolean found = new AtomicBoolean();
    logFile.run("read", file -> found.set(hasSyncedTail(file)));
    return found.get();
  }

  private boolean hasSyncedTail(RandomAccessFile file) throws IOException {
    ByteBuffer window = JournalFile.newBuffer(BUFFER_BYTES + HEADER_BYTES);
    for (long start = size; start + HEADER_BYTES <= file.length(); start += BUFFER_BYTES) {
      int count = (int) Math.min(window.capacity(), file.length() - start);
      file.seek(start);
      file.readFully(window.array(), 0, count);
      for (int at = 0; at + HEADER_BYTES <= count; at++) {
        if (isHeader(window, at, start + at) && window.getLong(at + 2 * Long.BYTES) > size) {
          return true;
        }
      }
    }
    return false;
  }

  /** Cuts off the tail that {@link #replay} left, and makes the rest durable. */
  void dropTail() {
    long tailBytes = logFile.path.toFile().length() - size;
    if (tailBytes > 0) {
      LOG.info("Dropping the unfinished last {} bytes of {}", tailBytes, logFile.path);
    }
    logFile.run("write", this::truncate);
  }
}
