package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** A {@link Journal} made of a snapshot file and a write-ahead log. A crash between writing the snapshot and clearing the log leaves records that the snapshot already includes. */
final class FileJournal implements Journal {
  /** A log shorter than this replays quickly, and its size does not call for a snapshot. */
  private static final long LEAST_LONG_BYTES = 1 << 20;

  /** Replaying a record costs a pass over the tensor, however small the record is. */
  private static final int MAX_RECORDS = 1024;

  private final Path snapshot;
  private final LogFile log;
  private final AcknowledgedSerial acknowledged;
  private final Runnable onDelete;
  private long serial;
  private long snapshotBytes;
  private int records;

  FileJournal(Path snapshot, LogFile log, AcknowledgedSerial acknowledged, Runnable onDelete) {
    this.snapshot = snapshot;
    this.log = log;
    this.acknowledged = acknowledged;
    this.onDelete = onDelete;
  }

  @Override
  public <T> T replay(Function<Checkpoint, T> reader, BiConsumer<T, Checkpoint> record) {
    T state;
    try (Checkpoint in = Checkpoint.open(snapshot, SNAPSHOT)) {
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
    long due = acknowledged.read();
    if (serial < due) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "%s ends at record %d, but the server had acknowledged %d; restore the folder from a"
                  + " copy, or delete %s to go on without the missing pushes",
              log.path(),
              serial,
              due,
              acknowledged.path()));
    }
  }

  @Override
  public void append(Supplier<Contents> record) {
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
  public boolean isLong() {
    return records >= MAX_RECORDS || log.size() >= Math.max(LEAST_LONG_BYTES, 4 * snapshotBytes);
  }

  @Override
  public void snapshot(Supplier<Contents> state) {
    // Create the log first, so that a snapshot never exists without one.
    log.create();
    Contents contents = state.get();
    contents.save(snapshot);
    snapshotBytes = contents.size();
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
          AtomicFile.force(requireNonNull(snapshot.toAbsolutePath().getParent()));
        }
      }
      Files.deleteIfExists(log.path());
    } catch (IOException e) {
      throw new UncheckedIOException("cannot delete " + snapshot + ": " + AtomicFile.reason(e), e);
    }
  }

  void close() {
    log.close();
    acknowledged.close();
  }
}
