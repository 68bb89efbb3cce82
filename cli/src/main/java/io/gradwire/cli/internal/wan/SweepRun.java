package io.gradwire.cli.internal.wan;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** Runs the cells of a sweep that have not succeeded yet, and rewrites the reports after each one. */
public final class SweepRun implements AutoCloseable {
  /** Receives the events of each cell in order, on the thread that runs the sweep. */
  public interface Observer {
    void starting(Cell cell);

    void failed(Cell cell, String cause);

    /** Called once the cell's result is on disk, and also for a cell that an earlier run completed. */
    void ended(JsonObject entry);
  }

  private final Sweep sweep;
  private final Path out;
  private final Page page = new Page();
  private final SweepFolder folder;
  private final List<Entry> entries = new ArrayList<>();

  /**
   * Locks the folder and reads its stored results.
   * @throws IllegalArgumentException if the folder is in use, damaged, too new or from another sweep
   */
  public SweepRun(Sweep sweep, Path out) {
    this.sweep = sweep;
    this.out = out;
    List<String> reports =
        Stream.concat(Stream.of(Page.FILE), Stream.of(Sheet.values()).map(Sheet::file)).toList();
    folder = SweepFolder.claim(out, sweep.settings(), reports);
    try {
      Map<Integer, Outcome> outcomes = folder.read();
      for (Cell cell : sweep.cells()) {
        entries.add(new Entry(sweep.name(), cell, outcomes.get(entries.size())));
      }
    } catch (RuntimeException e) {
      folder.close();
      throw e;
    }
  }

  /** The number of cells that have succeeded and need not run again. */
  public int done() {
    return (int) entries.stream().filter(Entry::isDone).count();
  }

  public void run(Launcher launcher, Observer observer) throws InterruptedException {
    publish();
    for (int index = 0; index < entries.size(); index++) {
      boolean resumed = entries.get(index).isDone();
      if (!resumed) {
        Cell cell = entries.get(index).cell();
        observer.starting(cell);
        Outcome outcome = attempt(launcher, cell);
        folder.save(index, outcome);
        entries.set(index, new Entry(sweep.name(), cell, outcome));
        publish();
        if (outcome.error() != null) {
          observer.failed(cell, outcome.error());
        }
      }
      JsonObject json = entries.get(index).asJson();
      json.addProperty("resumed", resumed);
      observer.ended(json);
    }
  }

  private static Outcome attempt(Launcher launcher, Cell cell) throws InterruptedException {
    long startNs = System.nanoTime();
    JsonArray results = new JsonArray();
    String error;
    try {
      // Skip other lines: an agent or a log option in JAVA_OPTS may also print to standard output.
      launcher.run(cell).stream()
          .filter(line -> line.startsWith("{\""))
          .map(JsonParser::parseString)
          .forEach(results::add);
      error = results.isEmpty() ? "its workers ended without a result" : null;
    } catch (Launcher.Failure e) {
      error = e.getMessage();
    }
    return new Outcome(
        results,
        error,
        TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startNs) / 1e3,
        Instant.now().truncatedTo(ChronoUnit.SECONDS).toString(),
        Machine.current());
  }

  private void publish() {
    for (Sheet sheet : Sheet.values()) {
      folder.publish(sheet.file(), sheet.of(entries));
    }
    folder.publish(Page.FILE, page.of(sweep, entries));
  }

  public String summary() {
    return Summary.of(out, entries);
  }

  @Override
  public void close() {
    folder.close();
  }
}
