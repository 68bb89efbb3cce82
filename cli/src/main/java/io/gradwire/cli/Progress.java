package io.gradwire.cli;

import io.gradwire.workloads.internal.TrainingRun;
import java.io.PrintWriter;
import java.util.Locale;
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
  private final @Nullable ProgressBar bar;
  private double recentLoss = Double.NaN;

  /** Only the leader shows a bar, and under {@code --json} only on a terminal. */
  Progress(PrintWriter err, long steps, boolean leader, boolean json) {
    this.err = err;
    bar =
        !leader || (json && !TERMINAL)
            ? null
            : new ProgressBarBuilder()
                .setTaskName("training")
                .setInitialMax(steps)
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
    if (bar != null) {
      recentLoss =
          Double.isFinite(recentLoss) ? recentLoss + SMOOTHING * (loss - recentLoss) : loss;
      bar.setExtraMessage(String.format(Locale.ROOT, "loss %.3f", recentLoss)).stepTo(step);
    }
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
      if (TERMINAL) {
        err.println();
      }
    }
  }
}
