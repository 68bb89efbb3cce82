package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * A {@link ShardJournal} made of a snapshot file and a write-ahead log. A crash between writing the
 * snapshot and clearing the log leaves records that the snapshot already includes.
 */
final class FileJournal implements ShardJournal {
  /** A log shorter than this replays quickly, and its size does not call for a snapshot. */
  private static final long MIN_BYTES_FOR_SNAPSHOT = 1 << 20;

  /** Replaying a record costs a pass over the tensor, however small the record is. */
  private static final int MAX_RECORDS = 1024;

  private final Path snapshot;
  private final WriteAheadLog log;
  private final AcknowledgedSerialFile acknowledged;
  private final Runnable onDelete;
  private long serial;
  private long snapshotBytes;
  private int records;

  FileJournal(
      Path snapshot, WriteAheadLog log, AcknowledgedSerialFile acknowledged, Runnable onDelete) {
    this.snapshot = snapshot;
    this.log = log;
    this.acknowledged = acknowledged;
    this.onDelete = onDelete;
  }

  @Override
  public <T> T replay(
      Function<CheckpointEntryReader, T> reader, BiConsumer<T, CheckpointEntryReader> record) {
    T state;
    try (CheckpointEntryReader in = CheckpointEntryReader.open(snapshot, SNAPSHOT)) {
      state = reader.apply(in);
      serial = in.number(SERIAL);
    }
    snapshotBytes = snapshot.toFile().length();
    log.replay(
        in -> {
          records++;
          record.accept(state, in);
          serial = Math.max(serial, in.number(SERIAL));
        },
        this::requireAcknowledged,
        acknowledged.path());
    acknowledged.write(serial);
    return state;
  }

  private void requireAcknowledged() {
    long acknowledgedSerial = acknowledged.read();
    if (serial < acknowledgedSerial) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "%s ends at record %d, but the server had acknowledged %d; restore the folder from a"
                  + " copy, or delete %s to go on without the missing pushes",
              log.path(),
              serial,
              acknowledgedSerial,
              acknowledged.path()));
    }
  }

  @Override
  public void append(Supplier<CheckpointWriter> record) {
    log.append(record.get());
    serial++;
    records++;
  }

  @Override
  public void sync() {
    log.sync();
    acknowledged.write(serial);
  }

  @Override
  public boolean needsSnapshot() {
    return records >= MAX_RECORDS
        || log.size() >= Math.max(MIN_BYTES_FOR_SNAPSHOT, 4 * snapshotBytes);
  }

  @Override
  public void writeSnapshot(Supplier<CheckpointWriter> state) {
    // Create the log first, so that a snapshot never exists without one.
    log.create();
    CheckpointWriter writer = state.get();
    writer.save(snapshot);
    snapshotBytes = writer.size();
    log.clear();
    records = 0;
    acknowledged.write(serial);
  }

  @Override
  public void delete() {
    close();
    onDelete.run();
    try {
      // Delete in this order, so that a crash partway leaves nothing that looks like a lost file.
      for (Path file : List.of(acknowledged.path(), snapshot)) {
        if (Files.deleteIfExists(file)) {
          AtomicFile.syncFolder(requireNonNull(snapshot.toAbsolutePath().getParent()));
        }
      }
      Files.deleteIfExists(log.path());
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot delete " + snapshot + ": " + AtomicFile.describeFailure(e), e);
    }
  }

  void close() {
    log.close();
    acknowledged.close();
  }
}
