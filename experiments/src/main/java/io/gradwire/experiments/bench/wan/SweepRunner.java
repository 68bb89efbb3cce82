package io.gradwire.experiments.bench.wan;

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

/**
 * Runs the cells of a sweep that have not succeeded yet, and rewrites the reports after each one.
 */
public final class SweepRunner implements AutoCloseable {
  /** Receives the events of each cell in order, on the thread that runs the sweep. */
  public interface Observer {
    void onCellStart(SweepCell cell);

    void onCellFailure(SweepCell cell, String cause);

    /**
     * Called once the cell's result is on disk, and also for a cell that an earlier run completed.
     */
    void onCellEnd(JsonObject entry);
  }

  private final SweepPlan sweep;
  private final Path out;
  private final HtmlReport htmlReport = new HtmlReport();
  private final SweepFolder folder;
  private final List<ReportEntry> entries = new ArrayList<>();

  /**
   * Locks the folder and reads its stored results.
   *
   * @throws IllegalArgumentException if the folder is in use, damaged, too new or from another
   *     sweep
   */
  public SweepRunner(SweepPlan sweep, Path out) {
    this.sweep = sweep;
    this.out = out;
    List<String> reports =
        Stream.concat(
                Stream.of(HtmlReport.FILE), Stream.of(CsvReport.values()).map(CsvReport::file))
            .toList();
    folder = SweepFolder.acquire(out, sweep.settings(), reports);
    try {
      Map<Integer, CellResult> outcomes = folder.read();
      for (SweepCell cell : sweep.cells()) {
        entries.add(new ReportEntry(sweep.name(), cell, outcomes.get(entries.size())));
      }
    } catch (RuntimeException e) {
      folder.close();
      throw e;
    }
  }

  /** The number of cells that have succeeded and need not run again. */
  public int doneCount() {
    return (int) entries.stream().filter(ReportEntry::isDone).count();
  }

  public void run(CellLauncher launcher, Observer observer) throws InterruptedException {
    writeReports();
    for (int index = 0; index < entries.size(); index++) {
      boolean resumed = entries.get(index).isDone();
      if (!resumed) {
        SweepCell cell = entries.get(index).cell();
        observer.onCellStart(cell);
        CellResult outcome = attempt(launcher, cell);
        folder.save(index, outcome);
        entries.set(index, new ReportEntry(sweep.name(), cell, outcome));
        writeReports();
        if (outcome.error() != null) {
          observer.onCellFailure(cell, outcome.error());
        }
      }
      JsonObject json = entries.get(index).asJson();
      json.addProperty("resumed", resumed);
      observer.onCellEnd(json);
    }
  }

  private static CellResult attempt(CellLauncher launcher, SweepCell cell)
      throws InterruptedException {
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
    } catch (CellLauncher.CellFailedException e) {
      error = e.getMessage();
    }
    return new CellResult(
        results,
        error,
        TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startNs) / 1e3,
        Instant.now().truncatedTo(ChronoUnit.SECONDS).toString(),
        MachineInfo.current());
  }

  private void writeReports() {
    for (CsvReport csvReport : CsvReport.values()) {
      folder.writeReport(csvReport.file(), csvReport.render(entries));
    }
    folder.writeReport(HtmlReport.FILE, htmlReport.render(sweep, entries));
  }

  public String summary() {
    return SweepSummary.render(out, entries);
  }

  @Override
  public void close() {
    folder.close();
  }
}
