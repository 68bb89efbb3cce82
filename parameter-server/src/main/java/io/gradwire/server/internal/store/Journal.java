package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * One tensor's snapshot, and the records of what has happened since. The entries' contents are made
 * only if they are kept.
 */
public interface Journal {
  String SNAPSHOT = "server snapshot";
  String RECORD = "server record";

  /** The entry of both that counts the records so far. */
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
   * Reads the snapshot and then the records, which are durable afterwards. The first records may be
   * from before the snapshot.
   *
   * @throws CheckpointException if something that had been synced is damaged or missing
   */
  <T> T replay(Function<Checkpoint, T> snapshot, BiConsumer<T, Checkpoint> record);

  /** Until the next {@link #sync}, a crash may lose this record and those after it. */
  void append(Supplier<Contents> record);

  void sync();

  /** Whether a snapshot would now pay for itself. */
  boolean isLong();

  /** Replaces the snapshot and the records, durably. */
  void snapshot(Supplier<Contents> state);

  void delete();
}
