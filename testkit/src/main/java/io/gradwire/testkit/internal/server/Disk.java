package io.gradwire.testkit.internal.server;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.server.internal.store.Journal;
import io.gradwire.server.internal.store.Store;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Violation;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A simulated server's disk, which survives the server's restarts. A crash may come between any two writes, and keeps only a prefix of the unsynced records. A torn record counts as lost, with all that follow it, as the real log's checksums ensure. */
final class Disk {
  /** Far more records than any job writes, so reaching this means an endless loop. */
  private static final int ENDLESS = 5000;

  private static final class Files {
    @Nullable Frame snapshot;
    final List<Frame> log = new ArrayList<>();
    int synced;
  }

  private final Map<String, Files> tensors = new TreeMap<>();
  private final int longLog;

  Disk(int longLog) {
    this.longLog = longLog;
  }

  void crash(SplittableRandom random) {
    for (Files files : tensors.values()) {
      files.synced = random.nextInt(files.synced, files.log.size() + 1);
      files.log.subList(files.synced, files.log.size()).clear();
    }
  }

  void wipe() {
    tensors.clear();
  }

  /** Returns the disk as one process sees it. Writes are ignored once that process is dead. */
  Store mount(Host host) {
    return new Store() {
      @Override
      public List<Journal> journals() {
        return tensors.entrySet().stream()
            .filter(entry -> entry.getValue().snapshot != null)
            .<Journal>map(entry -> new Opened(host, entry.getKey(), entry.getValue()))
            .toList();
      }

      @Override
      public Journal create(String name) {
        Opened journal = new Opened(host, name, new Files());
        journal.write(() -> tensors.put(name, journal.files));
        return journal;
      }

      @Override
      public void close() {}
    };
  }

  private final class Opened implements Journal {
    private final Host host;
    private final String name;
    private final Files files;

    Opened(Host host, String name, Files files) {
      this.host = host;
      this.name = name;
      this.files = files;
    }

    /** As with a message, the simulation may kill the process just before any write. */
    private void write(Runnable change) {
      host.sending(true);
      if (host.isAlive()) {
        change.run();
      }
    }

    @Override
    public <T> T replay(Function<Checkpoint, T> snapshot, BiConsumer<T, Checkpoint> record) {
      T state = snapshot.apply(Checkpoint.of(requireNonNull(files.snapshot), SNAPSHOT, name));
      files.log.forEach(bytes -> record.accept(state, Checkpoint.of(bytes, RECORD, name)));
      return state;
    }

    @Override
    public void append(Supplier<Contents> record) {
      Violation.unless(files.log.size() < ENDLESS, () -> "a server writes records without end");
      write(() -> files.log.add(record.get().toFrame()));
    }

    @Override
    public void sync() {
      if (files.synced < files.log.size()) {
        write(() -> files.synced = files.log.size());
      }
    }

    @Override
    public boolean isLong() {
      return files.log.size() >= longLog;
    }

    @Override
    public void snapshot(Supplier<Contents> state) {
      write(() -> files.snapshot = state.get().toFrame());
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
