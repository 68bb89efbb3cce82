package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ExampleSet;

/** The data set of a {@link TrainingRun}, and the kind of model that is trained on it. */
public interface TrainingWorkload {
  ExampleSet train();

  ExampleSet test();

  /** Describes the data and the model, for a report. */
  String description();

  /** Describes what must be identical on every rank. The ranks compare this text. */
  String fingerprint();

  /** The number of parameters in the whole model, across all stages. */
  long parameters();

  /** The number of values that one example passes from a pipeline stage to the next. */
  long activationsPerExample();

  /** Creates the model, or this rank's stage of it, with initial weights from the plan's seed. */
  TrainableModel createModel(TrainingPlan plan, int rank);
}
