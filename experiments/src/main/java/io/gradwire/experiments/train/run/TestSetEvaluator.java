package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.report.MeasurementGatherer;
import java.util.Collections;
import java.util.List;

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
      List<Integer> replicas = runningReplicas(model);
      long index = replicas.indexOf(rank / stages);
      double[] own = new double[3];
      if (index >= 0) {
        ExampleSet slice =
            examples.slice(
                (int) (index * size / replicas.size()),
                (int) ((index + 1) * size / replicas.size()));
        TrainableModel.Score score = model.score(slice);
        own = new double[] {score.correct(), score.loss(), model.canScore() ? slice.size() : 0};
      }
      double[] totals = group.sum(own);
      if (totals[2] == (double) size * stages) {
        return new TestMetrics(totals[0] / size, totals[1] / size);
      }
    }
  }

  /** A replica of a pipeline can evaluate only with all its stages. */
  private List<Integer> runningReplicas(TrainableModel model) {
    if (stages == 1) {
      return group.members();
    }
    int own = model.canScore() ? rank / stages : -1;
    List<Integer> all = group.gather((double) own).stream().map(each -> (int) each[0]).toList();
    List<Integer> running =
        all.stream()
            .distinct()
            .filter(replica -> replica >= 0 && Collections.frequency(all, replica) == stages)
            .toList();
    if (running.isEmpty()) {
      throw new IllegalStateException(
          "no replica of the pipeline has all its stages, so the model cannot be evaluated; start"
              + " all workers again, and resume with --checkpoint");
    }
    return running;
  }
}
