package io.gradwire.experiments.train;

import io.gradwire.experiments.report.ConsoleProgressBar;
import io.gradwire.experiments.train.run.TrainingRun;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Shows the steps and the smoothed loss of {@code train} in a progress bar. */
public final class TrainingProgressBar implements TrainingRun.Observer, AutoCloseable {
  public static final String TASK_NAME = "training";

  private static final double SMOOTHING = 0.05;

  private final PrintWriter err;
  private final long steps;
  private final BooleanSupplier isReporter;
  private final boolean enabled;
  private @Nullable ConsoleProgressBar bar;
  private double recentLoss = Double.NaN;

  /** The bar is shown only while {@code isReporter} returns true, so that one worker shows it. */
  TrainingProgressBar(PrintWriter err, long steps, BooleanSupplier isReporter, boolean json) {
    this.err = err;
    this.steps = steps;
    this.isReporter = isReporter;
    enabled = ConsoleProgressBar.isEnabled(json);
  }

  @Override
  public void onStep(long step, double loss) {
    if (!enabled || !isReporter.getAsBoolean()) {
      close();
      return;
    }
    bar = bar == null ? new ConsoleProgressBar(err, TASK_NAME, step - 1, steps) : bar;
    recentLoss = Double.isFinite(recentLoss) ? recentLoss + SMOOTHING * (loss - recentLoss) : loss;
    bar.update(step, String.format(Locale.ROOT, "loss %.3f", recentLoss));
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
      bar = null;
    }
  }
}
