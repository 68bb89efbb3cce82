package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Persists one shard as a snapshot plus a log of the changes since. Contents are passed as
 * suppliers, so that they are not built on a server without storage.
 */
public interface ShardJournal {
  String SNAPSHOT = "server snapshot";
  String RECORD = "server record";

  /** The entry, in both snapshots and records, that counts the records so far. */
  String SERIAL = "ledger/serial";

  ShardJournal NONE =
      new ShardJournal() {
        @Override
        public <T> T replay(
            Function<CheckpointEntryReader, T> snapshot,
            BiConsumer<T, CheckpointEntryReader> record) {
          throw new IllegalStateException("nothing has been kept");
        }

        @Override
        public void append(Supplier<CheckpointWriter> record) {}

        @Override
        public void sync() {}

        @Override
        public boolean needsSnapshot() {
          return false;
        }

        @Override
        public void writeSnapshot(Supplier<CheckpointWriter> state) {}

        @Override
        public void delete() {}
      };

  /**
   * Reads the snapshot and then the records, all of which are durable afterwards. The first records
   * may predate the snapshot.
   *
   * @throws CheckpointException if data that had been synced is damaged or missing
   */
  <T> T replay(
      Function<CheckpointEntryReader, T> snapshot, BiConsumer<T, CheckpointEntryReader> record);

  /** Until the next {@link #sync}, a crash may lose this record and those after it. */
  void append(Supplier<CheckpointWriter> record);

  void sync();

  /** Whether the log has grown enough to be worth replacing with a snapshot. */
  boolean needsSnapshot();

  /** Durably replaces the snapshot, and clears the log. */
  void writeSnapshot(Supplier<CheckpointWriter> state);

  void delete();
}
