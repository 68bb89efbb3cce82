package io.gradwire.cli;

import java.io.PrintWriter;
import java.time.Duration;
import me.tongfei.progressbar.DelegatingProgressBarConsumer;
import me.tongfei.progressbar.ProgressBar;
import me.tongfei.progressbar.ProgressBarBuilder;
import me.tongfei.progressbar.ProgressBarStyle;

/** A progress bar on standard error. It is redrawn in place on a terminal, and otherwise printed as a new line every few seconds. */
final class Bar implements AutoCloseable {
  /** Set by bin/gradwire, because a JVM cannot detect whether its standard error is a terminal. */
  private static final boolean TERMINAL = Boolean.getBoolean("gradwire.terminal");

  private static final int WIDTH = 79;

  private final PrintWriter err;
  private final ProgressBar bar;

  Bar(PrintWriter err, String task, long done, long all) {
    this.err = err;
    ProgressBarBuilder builder =
        new ProgressBarBuilder()
            .setTaskName(task)
            .setInitialMax(all)
            .startsFrom(done, Duration.ZERO)
            .setStyle(ProgressBarStyle.ASCII)
            .setUpdateIntervalMillis(TERMINAL ? 200 : 5000)
            .setConsumer(new DelegatingProgressBarConsumer(line -> draw(err, line), WIDTH));
    bar = (TERMINAL ? builder.continuousUpdate() : builder).build();
  }

  /** Whether to show a bar. With {@code --json} it is shown only on a terminal. */
  static boolean isWanted(boolean json) {
    return !json || TERMINAL;
  }

  /** Prints a permanent line, after erasing any bar that is on the terminal's current line. */
  static void printOver(PrintWriter err, PrintWriter to, String line) {
    synchronized (err) {
      if (TERMINAL) {
        draw(err, " ".repeat(WIDTH));
      }
      to.println(line);
    }
  }

  private static void draw(PrintWriter err, String line) {
    synchronized (err) {
      err.print(line + (TERMINAL ? "\r" : System.lineSeparator()));
      err.flush();
    }
  }

  void show(long done, String note) {
    bar.setExtraMessage(note).stepTo(done);
  }

  @Override
  public void close() {
    bar.close();
    if (TERMINAL) {
      err.println();
    }
  }
}
