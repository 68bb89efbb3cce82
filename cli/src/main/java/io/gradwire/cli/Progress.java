package io.gradwire.cli;

import io.gradwire.workloads.internal.TrainingRun;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.Locale;
import java.util.function.BooleanSupplier;
import me.tongfei.progressbar.DelegatingProgressBarConsumer;
import me.tongfei.progressbar.ProgressBar;
import me.tongfei.progressbar.ProgressBarBuilder;
import me.tongfei.progressbar.ProgressBarStyle;
import org.jspecify.annotations.Nullable;

/** A bar of steps with the recent loss: redrawn on a terminal, and a line now and then in a log. */
final class Progress implements TrainingRun.Observer, AutoCloseable {
  /** The script sets it, since a JVM cannot tell whether its standard error is a terminal. */
  private static final boolean TERMINAL = Boolean.getBoolean("gradwire.terminal");

  private static final int WIDTH = 79;
  private static final double SMOOTHING = 0.05;

  private final PrintWriter err;
  private final long steps;
  private final BooleanSupplier leads;
  private final boolean wanted;
  private @Nullable ProgressBar bar;
  private double recentLoss = Double.NaN;

  /**
   * Only the worker that leads at the moment shows a bar, and under {@code --json} only on a
   * terminal.
   */
  Progress(PrintWriter err, long steps, BooleanSupplier leads, boolean json) {
    this.err = err;
    this.steps = steps;
    this.leads = leads;
    wanted = !json || TERMINAL;
  }

  private ProgressBar open(long done) {
    return new ProgressBarBuilder()
        .setTaskName("training")
        .setInitialMax(steps)
        .startsFrom(done, Duration.ZERO)
        .setStyle(ProgressBarStyle.ASCII)
        .setUpdateIntervalMillis(TERMINAL ? 200 : 5000)
        .setConsumer(new DelegatingProgressBarConsumer(this::draw, WIDTH))
        .build();
  }

  private void draw(String line) {
    err.print(line + (TERMINAL ? "\r" : System.lineSeparator()));
    err.flush();
  }

  @Override
  public void stepped(long step, double loss) {
    if (!wanted || !leads.getAsBoolean()) {
      close();
      return;
    }
    bar = bar == null ? open(step - 1) : bar;
    recentLoss = Double.isFinite(recentLoss) ? recentLoss + SMOOTHING * (loss - recentLoss) : loss;
    bar.setExtraMessage(String.format(Locale.ROOT, "loss %.3f", recentLoss)).stepTo(step);
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
      bar = null;
      if (TERMINAL) {
        err.println();
      }
    }
  }
}
