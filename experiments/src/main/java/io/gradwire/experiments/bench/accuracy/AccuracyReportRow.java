package io.gradwire.experiments.bench.accuracy;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ToDoubleFunction;

/**
 * The means over the seeds of one spec, beside dense training on the same seeds.
 *
 * @param gap how far the spec is behind, in percent of the dense loss or in points of accuracy
 * @param gaps the same for each seed
 */
record AccuracyReportRow(
    String title,
    String spec,
    double learningRate,
    double loss,
    double accuracy,
    double gap,
    String gapUnit,
    List<Double> gaps,
    double saving,
    double wholeRunSaving) {

  static final String HEADER =
      String.format(
          Locale.ROOT,
          "  %7s %9s %14s %8s %10s  %s",
          "loss",
          "accuracy",
          "behind by",
          "saving",
          "whole run",
          "spec");

  /** Both lists are in the order of the seeds. */
  static AccuracyReportRow of(List<AccuracyResult> results, List<AccuracyResult> dense) {
    AccuracyRun run = results.get(0).run();
    boolean byLoss = run.task().isLanguageModel();
    List<Double> gaps = new ArrayList<>();
    for (int seed = 0; seed < results.size(); seed++) {
      AccuracyResult own = results.get(seed);
      AccuracyResult other = dense.get(seed);
      gaps.add(100 * (byLoss ? own.loss() / other.loss() - 1 : other.accuracy() - own.accuracy()));
    }
    return new AccuracyReportRow(
        run.title(),
        run.spec(),
        run.learningRate(),
        mean(results, AccuracyResult::loss),
        mean(results, AccuracyResult::accuracy),
        mean(gaps, gap -> gap),
        byLoss ? "% loss" : "points",
        gaps,
        mean(results, AccuracyResult::saving),
        mean(results, AccuracyResult::wholeRunSaving));
  }

  private static <T> double mean(List<T> items, ToDoubleFunction<T> value) {
    return items.stream().mapToDouble(value).average().orElseThrow();
  }

  String asText() {
    return Double.isFinite(loss)
        ? String.format(
            Locale.ROOT,
            "  %7.4f %8.2f%% %+7.2f %s %7.0fx %9.0fx  %s",
            loss,
            100 * accuracy,
            gap,
            gapUnit,
            saving,
            wholeRunSaving,
            spec)
        : String.format(Locale.ROOT, "  %-52s  %s", "diverged", spec);
  }
}
