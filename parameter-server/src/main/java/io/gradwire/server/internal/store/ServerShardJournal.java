package io.gradwire.server.internal.store;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.util.function.Consumer;

/**
 * Persists one shard as a snapshot plus a log of the changes since.
 *
 * <p>The kinds are {@code server snapshot} and {@code server record}. {@code ledger/serial} is the
 * number of the last record, from 1. A version that changes the format must write a snapshot before
 * its first record. Recovery ignores a log without a snapshot, and takes the log as it is if the
 * file with the acknowledged serial is absent or empty.
 */
public interface ServerShardJournal {
  String SNAPSHOT = "server snapshot";
  String RECORD = "server record";

  /** The entry, in both snapshots and records, that counts the records so far. */
  String SERIAL = "ledger/serial";

  /**
   * Reads the snapshot and then the records, all of which are durable afterwards. The first records
   * may predate the snapshot.
   *
   * @throws CheckpointException if data that had been synced is damaged or missing
   */
  void replay(Consumer<CheckpointEntryReader> snapshot, Consumer<CheckpointEntryReader> record);

  /** Until the next {@link #sync}, a crash may lose this record and those after it. */
  void append(CheckpointWriter record);

  void sync();

  /** Whether the log has grown enough to be worth replacing with a snapshot. */
  boolean needsSnapshot();

  /** Durably replaces the snapshot, and clears the log. */
  void writeSnapshot(CheckpointWriter state);

  /** Releases the files without syncing them. */
  default void close() {}

  /** Deletes the files of a closed journal. */
  void delete();
}
