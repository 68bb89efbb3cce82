package io.gradwire.cli;

import com.google.gson.JsonObject;
import io.gradwire.cli.internal.wan.Cell;
import io.gradwire.cli.internal.wan.SweepRun;
import java.io.PrintWriter;
import org.jspecify.annotations.Nullable;

/** Shows a sweep's progress in a bar. Above the bar it prints a line for each cell that fails, and for each that starts or, with {@code --json}, ends. */
final class SweepProgress implements SweepRun.Observer, AutoCloseable {
  private final PrintWriter out;
  private final PrintWriter err;
  private final boolean json;
  private final @Nullable Bar bar;
  private int ended;
  private int failures;

  SweepProgress(PrintWriter out, PrintWriter err, boolean json, int done, int all) {
    this.out = out;
    this.err = err;
    this.json = json;
    ended = done;
    bar = Bar.isWanted(json) && done < all ? new Bar(err, "sweep", done, all) : null;
  }

  @Override
  public void starting(Cell cell) {
    if (!json) {
      Bar.printOver(err, err, cell.toString());
    }
  }

  @Override
  public void failed(Cell cell, String cause) {
    failures++;
    Bar.printOver(err, err, "gradwire: " + cell + " has failed: " + cause);
  }

  @Override
  public void ended(JsonObject entry) {
    if (json) {
      Bar.printOver(err, out, entry.toString());
    }
    if (bar != null && !entry.get("resumed").getAsBoolean()) {
      bar.show(++ended, failures == 0 ? "" : failures + " failed");
    }
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
    }
  }
}
