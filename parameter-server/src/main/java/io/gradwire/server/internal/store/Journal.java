package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** Persists one shard as a snapshot plus a log of the changes since. Contents are passed as suppliers, so that they are not built on a server without storage. */
public interface Journal {
  String SNAPSHOT = "server snapshot";
  String RECORD = "server record";

  /** The entry, in both snapshots and records, that counts the records so far. */
  String SERIAL = "ledger/serial";

  Journal NONE =
      new Journal() {
        @Override
        public <T> T replay(Function<Checkpoint, T> snapshot, BiConsumer<T, Checkpoint> record) {
          throw new IllegalStateException("nothing has been kept");
        }

        @Override
        public void append(Supplier<Contents> record) {}

        @Override
        public void sync() {}

        @Override
        public boolean isLong() {
          return false;
        }

        @Override
        public void snapshot(Supplier<Contents> state) {}

        @Override
        public void delete() {}
      };

  /**
   * Reads the snapshot and then the records, all of which are durable afterwards. The first records may predate the snapshot.
   * @throws CheckpointException if data that had been synced is damaged or missing
   */
  <T> T replay(Function<Checkpoint, T> snapshot, BiConsumer<T, Checkpoint> record);

  /** Until the next {@link #sync}, a crash may lose this record and those after it. */
  void append(Supplier<Contents> record);

  void sync();

  /** Whether the log has grown enough to be worth replacing with a snapshot. */
  boolean isLong();

  /** Durably replaces the snapshot, and clears the log. */
  void snapshot(Supplier<Contents> state);

  void delete();
}
