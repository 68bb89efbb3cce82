package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonObject;
import io.gradwire.experiments.report.ConsoleProgressBar;
import java.io.PrintWriter;
import org.jspecify.annotations.Nullable;

/**
 * Shows a sweep's progress in a bar. Above the bar it prints a line for each cell that fails, and
 * for each that starts or, with {@code --json}, ends.
 */
final class SweepProgressBar implements SweepRunner.Observer, AutoCloseable {
  private final PrintWriter out;
  private final PrintWriter err;
  private final boolean json;
  private final @Nullable ConsoleProgressBar bar;
  private int ended;
  private int failures;

  SweepProgressBar(PrintWriter out, PrintWriter err, boolean json, int done, int total) {
    this.out = out;
    this.err = err;
    this.json = json;
    ended = done;
    bar =
        ConsoleProgressBar.isEnabled(json) && done < total
            ? new ConsoleProgressBar(err, "sweep", done, total)
            : null;
  }

  @Override
  public void onCellStart(SweepCell cell) {
    if (!json) {
      ConsoleProgressBar.printAbove(err, err, cell.toString());
    }
  }

  @Override
  public void onCellFailure(SweepCell cell, String cause) {
    failures++;
    ConsoleProgressBar.printAbove(err, err, "gradwire: " + cell + " has failed: " + cause);
  }

  @Override
  public void onCellEnd(JsonObject entry) {
    if (json) {
      ConsoleProgressBar.printAbove(err, out, entry.toString());
    }
    if (bar != null && !entry.get("resumed").getAsBoolean()) {
      bar.update(++ended, failures == 0 ? "" : failures + " failed");
    }
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
    }
  }
}
