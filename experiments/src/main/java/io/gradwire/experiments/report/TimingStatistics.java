package io.gradwire.experiments.report;

import java.util.Arrays;

/** Measures times, and takes their median. */
public final class TimingStatistics {
  private TimingStatistics() {}

  public static double millisOf(Runnable work) {
    long startNs = System.nanoTime();
    work.run();
    return (System.nanoTime() - startNs) / 1e6;
  }

  public static double median(double[] values) {
    double[] sorted = Arrays.stream(values).sorted().toArray();
    return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
  }
}
