package io.gradwire.workloads.internal;

import io.gradwire.workloads.internal.data.Examples;

/** Evaluates a model on the test set, which is divided among the replicas. */
record Exam(Crew crew, int rank, Examples examples, int stages) {
  /** Means over the whole test set. */
  record Marks(double accuracy, double loss) {}

  /** All workers must call it together. If a replica is lost with its slice, the rest start again. */
  Marks take(Network model) {
    int size = examples.size();
    while (true) {
      long index = crew.members().indexOf(rank) / stages;
      int replicas = crew.members().size() / stages;
      Examples own =
          examples.slice((int) (index * size / replicas), (int) ((index + 1) * size / replicas));
      Network.Score score = model.score(own);
      double[] totals = Tally.sum(crew, score.correct(), score.loss(), own.size());
      if (totals[2] == (double) size * stages) {
        return new Marks(totals[0] / size, totals[1] / size);
      }
    }
  }
}
