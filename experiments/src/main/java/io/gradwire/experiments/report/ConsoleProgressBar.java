package io.gradwire.experiments.report;

import java.io.PrintWriter;
import java.time.Duration;
import me.tongfei.progressbar.DelegatingProgressBarConsumer;
import me.tongfei.progressbar.ProgressBar;
import me.tongfei.progressbar.ProgressBarBuilder;
import me.tongfei.progressbar.ProgressBarStyle;

/**
 * A progress bar on standard error. It is redrawn in place on a terminal, and otherwise printed as
 * a new line every few seconds.
 */
public final class ConsoleProgressBar implements AutoCloseable {
  /** Set by bin/gradwire, because a JVM cannot detect whether its standard error is a terminal. */
  private static final boolean IS_TERMINAL = Boolean.getBoolean("gradwire.terminal");

  private static final int WIDTH = 79;

  private final PrintWriter err;
  private final ProgressBar bar;

  public ConsoleProgressBar(PrintWriter err, String task, long done, long total) {
    this.err = err;
    ProgressBarBuilder builder =
        new ProgressBarBuilder()
            .setTaskName(task)
            .setInitialMax(total)
            .startsFrom(done, Duration.ZERO)
            .setStyle(ProgressBarStyle.ASCII)
            .setUpdateIntervalMillis(IS_TERMINAL ? 200 : 5000)
            .setConsumer(new DelegatingProgressBarConsumer(line -> draw(err, line), WIDTH));
    bar = (IS_TERMINAL ? builder.continuousUpdate() : builder).build();
  }

  /** Whether to show a bar. With {@code --json} it is shown only on a terminal. */
  public static boolean isEnabled(boolean json) {
    return !json || IS_TERMINAL;
  }

  /** Prints a permanent line, after erasing any bar that is on the terminal's current line. */
  public static void printAbove(PrintWriter err, PrintWriter to, String line) {
    synchronized (err) {
      if (IS_TERMINAL) {
        draw(err, " ".repeat(WIDTH));
      }
      to.println(line);
    }
  }

  private static void draw(PrintWriter err, String line) {
    synchronized (err) {
      err.print(line + (IS_TERMINAL ? "\r" : System.lineSeparator()));
      err.flush();
    }
  }

  public void update(long done, String message) {
    bar.setExtraMessage(message).stepTo(done);
  }

  @Override
  public void close() {
    bar.close();
    if (IS_TERMINAL) {
      err.println();
    }
  }
}
