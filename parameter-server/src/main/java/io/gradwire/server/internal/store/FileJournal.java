package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * A snapshot file and a log file. A crash between writing the one and emptying the other leaves
 * records that the snapshot holds already.
 */
final class FileJournal implements Journal {
  /** A shorter log is replayed in a moment. */
  private static final long LEAST_LONG_BYTES = 1 << 20;

  /** Each record costs a pass over the tensor to replay, however small it is. */
  private static final int MAX_RECORDS = 1024;

  private final Path snapshot;
  private final LogFile log;
  private final Runnable onDelete;
  private long snapshotBytes;
  private int records;

  FileJournal(Path snapshot, LogFile log, Runnable onDelete) {
    this.snapshot = snapshot;
    this.log = log;
    this.onDelete = onDelete;
  }

  @Override
  public <T> T replay(Function<Checkpoint, T> reader, BiConsumer<T, Checkpoint> record) {
    T state;
    try (Checkpoint in = Checkpoint.open(snapshot, SNAPSHOT)) {
      state = reader.apply(in);
    }
    snapshotBytes = snapshot.toFile().length();
    log.replay(
        in -> {
          records++;
          record.accept(state, in);
        });
    return state;
  }

  @Override
  public void append(Supplier<Contents> record) {
    log.append(record.get());
    records++;
  }

  @Override
  public void sync() {
    log.sync();
  }

  @Override
  public boolean isLong() {
    return records >= MAX_RECORDS || log.size() >= Math.max(LEAST_LONG_BYTES, 4 * snapshotBytes);
  }

  @Override
  public void snapshot(Supplier<Contents> state) {
    // So that a snapshot never stands without its log.
    log.create();
    Contents contents = state.get();
    contents.save(snapshot);
    snapshotBytes = contents.size();
    log.clear();
    records = 0;
  }

  @Override
  public void delete() {
    close();
    onDelete.run();
    try {
      Files.deleteIfExists(snapshot);
      AtomicFile.force(requireNonNull(snapshot.toAbsolutePath().getParent()));
      Files.deleteIfExists(log.path());
    } catch (IOException e) {
      throw new UncheckedIOException("cannot delete " + snapshot + ": " + AtomicFile.reason(e), e);
    }
  }

  void close() {
    log.close();
  }
}
