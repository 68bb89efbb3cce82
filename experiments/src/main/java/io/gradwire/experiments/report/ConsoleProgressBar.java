package io.gradwire.experiments.report;

import java.io.PrintWriter;
import java.time.Duration;
import me.tongfei.progressbar.DelegatingProgressBarConsumer;
import me.tongfei.progressbar.ProgressBar;
import me.tongfei.progressbar.ProgressBarBuilder;
import me.tongfei.progressbar.ProgressBarStyle;
import org.jspecify.annotations.Nullable;

/**
 * A progress bar on standard error. It is redrawn in place on a terminal, and otherwise printed as
 * a new line every few seconds. With {@code --json} it is shown only on a terminal.
 */
public final class ConsoleProgressBar implements AutoCloseable {
  /** Set by bin/gradwire, because a JVM cannot detect whether its standard error is a terminal. */
  private static final boolean IS_TERMINAL = Boolean.getBoolean("gradwire.terminal");

  private static final int WIDTH = 79;

  private final PrintWriter err;
  private final ProgressBarBuilder builder;
  private final boolean enabled;
  private @Nullable ProgressBar bar;

  public ConsoleProgressBar(PrintWriter err, String task, long total, boolean json) {
    this.err = err;
    enabled = !json || IS_TERMINAL;
    builder =
        new ProgressBarBuilder()
            .setTaskName(task)
            .setInitialMax(total)
            .setStyle(ProgressBarStyle.ASCII)
            .setUpdateIntervalMillis(IS_TERMINAL ? 200 : 5000)
            .setConsumer(new DelegatingProgressBarConsumer(line -> draw(err, line), WIDTH));
    if (IS_TERMINAL) {
      builder.continuousUpdate();
    }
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

  /** Shows the bar, if it is not shown yet, with this much done. */
  public void update(long done, String message) {
    if (enabled) {
      bar = bar == null ? builder.startsFrom(done, Duration.ZERO).build() : bar;
      bar.setExtraMessage(message).stepTo(done);
    }
  }

  /** Ends the bar's line. A later update begins a new one. */
  @Override
  public void close() {
    if (bar != null) {
      bar.close();
      bar = null;
      if (IS_TERMINAL) {
        err.println();
      }
    }
  }
}
