package io.gradwire.experiments.model;

import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingWorkload;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * The workload that trains a classifier.
 *
 * @param sites the number of sets of classes; each worker sees only one of them
 */
public record ClassificationWorkload(ClassificationTask task, Network network, int sites)
    implements TrainingWorkload {

  /** The classifiers. */
  public enum Network {
    MLP,
    /** An MLP that trains only its last layer. */
    FROZEN_BODY,
    CNN
  }

  /** An MLP whose workers all see all classes. */
  public ClassificationWorkload(ClassificationTask task) {
    this(task, Network.MLP, 1);
  }

  @Override
  public ExampleSet train() {
    return task.train();
  }

  @Override
  public List<ExampleSet> shards() {
    return IntStream.range(0, sites)
        .mapToObj(site -> train().withLabels(label -> label * sites / task.classes() == site))
        .toList();
  }

  @Override
  public ExampleSet test() {
    return task.test();
  }

  @Override
  public String description() {
    String widths = task.widths().stream().map(String::valueOf).collect(Collectors.joining("-"));
    return task.name() + (network == Network.CNN ? "; CNN" : "; MLP " + widths);
  }

  @Override
  public String fingerprint() {
    return train().size() + " examples to train on and " + test().size() + " to test on";
  }

  @Override
  public long parameters() {
    List<Integer> widths = task.widths();
    return network == Network.CNN
        ? ConvNetClassifier.parameters(task)
        : IntStream.range(network == Network.MLP ? 1 : widths.size() - 1, widths.size())
            .mapToLong(i -> (widths.get(i - 1) + 1L) * widths.get(i))
            .sum();
  }

  @Override
  public long activationsPerExample() {
    return 0;
  }

  @Override
  public TrainableModel createModel(TrainingPlan plan, int rank) {
    return network == Network.CNN
        ? new ConvNetClassifier(task, plan)
        : new MlpClassifier(task, network == Network.FROZEN_BODY, plan);
  }
}
