package io.gradwire.cli;

import io.gradwire.workloads.internal.TrainingRun;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Shows the steps and the smoothed loss of {@code train} in a progress bar. */
final class Progress implements TrainingRun.Observer, AutoCloseable {
  static final String TASK = "training";

  private static final double SMOOTHING = 0.05;

  private final PrintWriter err;
  private final long steps;
  private final BooleanSupplier leads;
  private final boolean wanted;
  private @Nullable Bar bar;
  private double recentLoss = Double.NaN;

  /** The bar is shown only while {@code isReporter} returns true, so that one worker shows it. */
  Progress(PrintWriter err, long steps, BooleanSupplier leads, boolean json) {
    this.err = err;
    this.steps = steps;
    this.leads = leads;
    wanted = Bar.isWanted(json);
  }

  @Override
  public void stepped(long step, double loss) {
    if (!wanted || !leads.getAsBoolean()) {
      close();
      return;
    }
    bar = bar == null ? new Bar(err, TASK, step - 1, steps) : bar;
    recentLoss = Double.isFinite(recentLoss) ? recentLoss + SMOOTHING * (loss - recentLoss) : loss;
    bar.show(step, String.format(Locale.ROOT, "loss %.3f", recentLoss));
  }

  @Override
  public void close() {
    if (bar != null) {
      bar.close();
      bar = null;
    }
  }
}
