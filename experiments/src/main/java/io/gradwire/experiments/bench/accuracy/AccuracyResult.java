package io.gradwire.experiments.bench.accuracy;

/**
 * What one run has reached.
 *
 * @param saving the bytes of a dense step over those of this run's steps, as {@code train} counts
 * @param wholeRunSaving the same for all bytes, including the start and the final flush
 */
record AccuracyResult(
    AccuracyRun run,
    double loss,
    double accuracy,
    double saving,
    double wholeRunSaving,
    double seconds) {

  /** The figure that tuning minimizes. */
  double error() {
    if (!Double.isFinite(loss)) {
      return Double.POSITIVE_INFINITY;
    }
    return run.task().isLanguageModel() ? loss : 1 - accuracy;
  }
}
