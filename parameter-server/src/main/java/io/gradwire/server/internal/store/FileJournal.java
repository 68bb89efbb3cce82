package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;

/**
 * A {@link ServerShardJournal} made of three files: a snapshot, a write-ahead log, and the serial
 * of the last record that may have been acknowledged to a client. A crash between writing the
 * snapshot and clearing the log leaves records that the snapshot already includes.
 *
 * <p>The third file tells a log that has lost synced records from one that a crash cut short. It is
 * overwritten after each sync of the log, and is not synced itself. So after a power cut it may be
 * behind the log, but never ahead.
 *
 * <pre>
 * | serial u64 | CRC-32C of the serial u32 |
 * </pre>
 */
@SuppressWarnings("ByteBufferBackingArray") // The buffers are allocated here, on the heap.
final class FileJournal implements ServerShardJournal {
  /** A log shorter than this replays quickly, and its size does not call for a snapshot. */
  private static final long MIN_BYTES_FOR_SNAPSHOT = 1 << 20;

  /** Replaying a record costs a pass over the tensor, however small the record is. */
  private static final int MAX_RECORDS = 1024;

  private static final int SERIAL_BYTES = Long.BYTES + Integer.BYTES;

  private final Path folder;
  private final Path snapshot;
  private final JournalFile logFile;
  private final JournalFile acknowledged;
  private final WriteAheadLog log;
  private long serial;
  private long acknowledgedSerial = -1;
  private long snapshotBytes;
  private int records;

  /** The stem begins the name of each file. */
  FileJournal(Path folder, String stem) {
    this.folder = folder;
    snapshot = folder.resolve(stem + ".snapshot");
    logFile = new JournalFile(folder.resolve(stem + ".log"));
    acknowledged = new JournalFile(folder.resolve(stem + ".acked"));
    log = new WriteAheadLog(logFile);
  }

  @Override
  public void replay(
      Consumer<CheckpointEntryReader> reader, Consumer<CheckpointEntryReader> record) {
    if (Files.notExists(snapshot)) {
      throw dataLoss(
          snapshot + " is missing, and with it a whole tensor; put it back, or", "that tensor");
    }
    try (CheckpointEntryReader in = CheckpointEntryReader.open(snapshot, SNAPSHOT)) {
      reader.accept(in);
      serial = in.number(SERIAL);
    }
    snapshotBytes = snapshot.toFile().length();
    if (Files.notExists(logFile.path)) {
      throw dataLoss(
          logFile.path
              + " is missing, and with it the pushes since the snapshot; put it back, or create it"
              + " empty and",
          "them");
    }
    log.replay(
        in -> {
          records++;
          record.accept(in);
          serial = Math.max(serial, in.number(SERIAL));
        });
    requireCompleteLog();
    log.dropTail();
    writeAcknowledged();
  }

  private void requireCompleteLog() {
    if (log.hasSyncedTail()) {
      throw dataLoss(
          String.format(
              Locale.ROOT,
              "%s is damaged at byte %d, before pushes that were acknowledged; restore the folder"
                  + " from a copy, or cut the file to that length and",
              logFile.path,
              log.size()),
          "them");
    }
    long expected = readAcknowledged();
    if (serial < expected) {
      throw dataLoss(
          String.format(
              Locale.ROOT,
              "%s ends at record %d, but the server had acknowledged %d; restore the folder from a"
                  + " copy, or",
              logFile.path,
              serial,
              expected),
          "the missing pushes");
    }
  }

  private CheckpointException dataLoss(String problem, String lost) {
    return new CheckpointException(
        problem + " delete " + acknowledged.path + " to go on without " + lost);
  }

  private static byte[] encodeSerial(long number) {
    ByteBuffer bytes = JournalFile.newBuffer(SERIAL_BYTES).putLong(number);
    return bytes.putInt(JournalFile.checksum(bytes, 0, Long.BYTES)).array();
  }

  /** Returns the serial, or 0 if its file is missing or a crash has left it empty. */
  private long readAcknowledged() {
    long length = acknowledged.path.toFile().length();
    if (length == 0) {
      return 0;
    }
    ByteBuffer bytes = JournalFile.newBuffer(SERIAL_BYTES);
    acknowledged.run(
        "read", file -> file.readFully(bytes.array(), 0, (int) Math.min(length, SERIAL_BYTES)));
    if (length != SERIAL_BYTES || !Arrays.equals(bytes.array(), encodeSerial(bytes.getLong(0)))) {
      throw new CheckpointException(
          acknowledged.path
              + " is damaged, so the server cannot tell whether its log is whole; restore the"
              + " folder from a copy, or delete that file to go on with what the log holds");
    }
    return bytes.getLong(0);
  }

  private void writeAcknowledged() {
    if (serial != acknowledgedSerial) {
      acknowledged.run(
          "write",
          file -> {
            file.seek(0);
            file.write(encodeSerial(serial));
            // Otherwise a power cut could leave a new file with its length but not its bytes.
            if (acknowledgedSerial < 0) {
              file.getFD().sync();
            }
          });
      acknowledgedSerial = serial;
    }
  }

  @Override
  public void append(CheckpointWriter record) {
    log.append(record);
    serial++;
    records++;
  }

  @Override
  public void sync() {
    log.sync();
    writeAcknowledged();
  }

  @Override
  public boolean needsSnapshot() {
    return records >= MAX_RECORDS
        || log.size() >= Math.max(MIN_BYTES_FOR_SNAPSHOT, 4 * snapshotBytes);
  }

  @Override
  public void writeSnapshot(CheckpointWriter state) {
    // Create the log first, so that a snapshot never exists without one.
    logFile.run("create", unused -> {});
    state.save(snapshot);
    snapshotBytes = state.size();
    log.clear();
    records = 0;
    writeAcknowledged();
  }

  @Override
  public void close() {
    logFile.close();
    acknowledged.close();
  }

  @Override
  public void delete() {
    try {
      // Delete in this order, so that a crash partway leaves nothing that looks like a lost file.
      for (Path file : List.of(acknowledged.path, snapshot)) {
        if (Files.deleteIfExists(file)) {
          AtomicFile.syncFolder(folder.toAbsolutePath());
        }
      }
      Files.deleteIfExists(logFile.path);
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot delete " + snapshot + ": " + AtomicFile.describeFailure(e), e);
    }
  }
}
