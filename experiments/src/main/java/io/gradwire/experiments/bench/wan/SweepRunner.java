package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.gradwire.experiments.report.ChartPage;
import io.gradwire.experiments.report.ConsoleProgressBar;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Runs the cells of a sweep that have not succeeded yet, and rewrites the reports after each one.
 */
public final class SweepRunner implements AutoCloseable {

  private final SweepPlan sweep;
  private final Path out;
  private final SweepHtmlReport htmlReport = new SweepHtmlReport();
  private final SweepFolder folder;
  private final List<SweepReportEntry> entries = new ArrayList<>();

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
                Stream.of(ChartPage.FILE),
                Stream.of(SweepCsvReport.values()).map(SweepCsvReport::file))
            .toList();
    folder = SweepFolder.acquire(out, sweep.settings(), reports);
    try {
      Map<Integer, SweepCellResult> outcomes = folder.read();
      for (SweepCell cell : sweep.cells()) {
        entries.add(new SweepReportEntry(sweep.name(), cell, outcomes.get(entries.size())));
      }
    } catch (RuntimeException e) {
      folder.close();
      throw e;
    }
  }

  /** The number of cells that have succeeded and need not run again. */
  public int doneCount() {
    return (int) entries.stream().filter(SweepReportEntry::isDone).count();
  }

  /**
   * Runs the cells under a progress bar. Above the bar it prints a line for each cell that fails,
   * and for each that starts or, with {@code json}, has ended in this run or an earlier one.
   */
  public void run(SweepCellLauncher launcher, PrintWriter output, PrintWriter err, boolean json)
      throws InterruptedException {
    writeReports();
    int ended = doneCount();
    int failures = 0;
    try (ConsoleProgressBar bar = new ConsoleProgressBar(err, "sweep", entries.size(), json)) {
      if (ended < entries.size()) {
        bar.update(ended, "");
      }
      for (int index = 0; index < entries.size(); index++) {
        SweepCell cell = entries.get(index).cell();
        boolean resumed = entries.get(index).isDone();
        if (!resumed) {
          if (!json) {
            ConsoleProgressBar.printAbove(err, err, cell.toString());
          }
          String error = runCell(launcher, index);
          if (error != null) {
            failures++;
            ConsoleProgressBar.printAbove(err, err, "gradwire: " + cell + " has failed: " + error);
          }
          bar.update(++ended, failures == 0 ? "" : failures + " failed");
        }
        if (json) {
          JsonObject entry = entries.get(index).asJson();
          entry.addProperty("resumed", resumed);
          ConsoleProgressBar.printAbove(err, output, entry.toString());
        }
      }
    }
  }

  /** Runs a cell and stores its result. Returns its error, or null. */
  private @Nullable String runCell(SweepCellLauncher launcher, int index)
      throws InterruptedException {
    SweepCell cell = entries.get(index).cell();
    SweepCellResult outcome = attempt(launcher, cell);
    folder.save(index, outcome);
    entries.set(index, new SweepReportEntry(sweep.name(), cell, outcome));
    writeReports();
    return outcome.error();
  }

  private static SweepCellResult attempt(SweepCellLauncher launcher, SweepCell cell)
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
    } catch (SweepCellLauncher.CellFailedException e) {
      error = e.getMessage();
    }
    return new SweepCellResult(
        results,
        error,
        TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startNs) / 1e3,
        Instant.now().truncatedTo(ChronoUnit.SECONDS).toString(),
        MachineInfo.current());
  }

  private void writeReports() {
    for (SweepCsvReport csvReport : SweepCsvReport.values()) {
      folder.writeReport(csvReport.file(), csvReport.render(entries));
    }
    folder.writeReport(ChartPage.FILE, htmlReport.render(sweep, entries));
  }

  public String summary() {
    return SweepTextReport.render(out, entries);
  }

  @Override
  public void close() {
    folder.close();
  }
}
