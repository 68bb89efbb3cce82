package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.report.MeasurementGatherer;

/** Evaluates a model on the test set, which is divided among the replicas. */
record TestSetEvaluator(MeasurementGatherer group, int rank, ExampleSet examples, int stages) {
  /** Means over the whole test set. */
  record TestMetrics(double accuracy, double loss) {}

  /**
   * All workers must call it together. If a replica is lost with its slice, the rest start again.
   */
  TestMetrics evaluate(TrainableModel model) {
    int size = examples.size();
    while (true) {
      long index = group.members().indexOf(rank) / stages;
      int replicas = group.members().size() / stages;
      ExampleSet slice =
          examples.slice((int) (index * size / replicas), (int) ((index + 1) * size / replicas));
      TrainableModel.Score score = model.score(slice);
      double[] totals = group.sum(score.correct(), score.loss(), slice.size());
      if (totals[2] == (double) size * stages) {
        return new TestMetrics(totals[0] / size, totals[1] / size);
      }
    }
  }
}
