package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.store.ServerShardJournal;
import io.gradwire.server.internal.store.ServerStorage;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A simulated server's disk, which survives the server's restarts. A crash may come between any two
 * writes, and keeps only a prefix of the unsynced records. A torn record counts as lost, with all
 * that follow it, as the real log's checksums ensure.
 */
final class SimServerDisk {
  /** Far more records than any job writes, so reaching this means an endless loop. */
  private static final int MAX_RECORDS = 5000;

  private static final class TensorFiles {
    @Nullable Frame snapshot;
    final List<Frame> log = new ArrayList<>();
    int synced;
  }

  private final Map<String, TensorFiles> tensors = new TreeMap<>();
  private final int recordsPerSnapshot;

  SimServerDisk(int recordsPerSnapshot) {
    this.recordsPerSnapshot = recordsPerSnapshot;
  }

  void crash(SplittableRandom random) {
    for (TensorFiles files : tensors.values()) {
      files.synced = random.nextInt(files.synced, files.log.size() + 1);
      files.log.subList(files.synced, files.log.size()).clear();
    }
  }

  void wipe() {
    tensors.clear();
  }

  /** Returns the disk as one process sees it. Writes are ignored once that process is dead. */
  ServerStorage mount(SimProcess process) {
    return new ServerStorage() {
      @Override
      public List<ServerShardJournal> journals() {
        return tensors.entrySet().stream()
            .filter(entry -> entry.getValue().snapshot != null)
            .<ServerShardJournal>map(
                entry -> new SimJournal(process, entry.getKey(), entry.getValue()))
            .toList();
      }

      @Override
      public ServerShardJournal create(String name) {
        SimJournal journal = new SimJournal(process, name, new TensorFiles());
        journal.write(() -> tensors.put(name, journal.files));
        return journal;
      }

      @Override
      public void close() {}
    };
  }

  private final class SimJournal implements ServerShardJournal {
    private final SimProcess process;
    private final String name;
    private final TensorFiles files;

    SimJournal(SimProcess process, String name, TensorFiles files) {
      this.process = process;
      this.name = name;
      this.files = files;
    }

    /** As with a message, the simulation may kill the process just before any write. */
    private void write(Runnable change) {
      process.beforeSend(true);
      if (process.isAlive()) {
        change.run();
      }
    }

    @Override
    public void replay(
        Consumer<CheckpointEntryReader> snapshot, Consumer<CheckpointEntryReader> record) {
      snapshot.accept(CheckpointEntryReader.of(requireNonNull(files.snapshot), SNAPSHOT, name));
      files.log.forEach(bytes -> record.accept(CheckpointEntryReader.of(bytes, RECORD, name)));
    }

    @Override
    public void append(CheckpointWriter record) {
      check(files.log.size() < MAX_RECORDS, "a server writes records without end");
      write(() -> files.log.add(record.toFrame()));
    }

    @Override
    public void sync() {
      if (files.synced < files.log.size()) {
        write(() -> files.synced = files.log.size());
      }
    }

    @Override
    public boolean needsSnapshot() {
      return files.log.size() >= recordsPerSnapshot;
    }

    @Override
    public void writeSnapshot(CheckpointWriter state) {
      write(() -> files.snapshot = state.toFrame());
      write(
          () -> {
            files.log.clear();
            files.synced = 0;
          });
    }

    @Override
    public void delete() {
      write(() -> tensors.remove(name));
    }
  }
}
