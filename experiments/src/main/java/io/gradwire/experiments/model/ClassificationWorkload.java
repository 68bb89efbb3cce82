package io.gradwire.experiments.model;

import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingWorkload;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The workload that trains a DL4J MLP on a classification task. */
public record ClassificationWorkload(ClassificationTask task) implements TrainingWorkload {
  @Override
  public ExampleSet train() {
    return task.train();
  }

  @Override
  public ExampleSet test() {
    return task.test();
  }

  @Override
  public String description() {
    return task.name()
        + "; MLP "
        + task.widths().stream().map(String::valueOf).collect(Collectors.joining("-"));
  }

  @Override
  public String fingerprint() {
    return train().size() + " examples to train on and " + test().size() + " to test on";
  }

  @Override
  public long parameters() {
    List<Integer> widths = task.widths();
    return IntStream.range(1, widths.size())
        .mapToLong(i -> (widths.get(i - 1) + 1L) * widths.get(i))
        .sum();
  }

  @Override
  public long activationsPerExample() {
    return 0;
  }

  @Override
  public TrainableModel createModel(TrainingPlan plan, int rank) {
    return new MlpClassifier(task, plan);
  }
}
