package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ExampleSet;
import java.util.List;

/** The data set of a {@link TrainingRun}, and the kind of model that is trained on it. */
public interface TrainingWorkload {
  ExampleSet train();

  /** The training set, divided among the workers: rank r draws from shard r modulo their number. */
  default List<ExampleSet> shards() {
    return List.of(train());
  }

  ExampleSet test();

  /** Describes the data and the model, for a report. */
  String description();

  /** Describes what must be identical on every rank. The ranks compare this text. */
  String fingerprint();

  /** The number of parameters that are not frozen, across all stages. */
  long parameters();

  /** The number of values that one example passes from a pipeline stage to the next. */
  long activationsPerExample();

  /** Creates the model, or this rank's stage of it, with initial weights from the plan's seed. */
  TrainableModel createModel(TrainingPlan plan, int rank);
}
