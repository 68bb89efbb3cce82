package io.gradwire.experiments.model;

import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.data.TextDataset;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingWorkload;
import java.util.Locale;

/**
 * The workload that trains a transformer to predict each byte of a text from the preceding ones.
 */
public record LanguageModelWorkload(TextDataset text, TransformerDimensions size)
    implements TrainingWorkload {
  @Override
  public ExampleSet train() {
    return text.train();
  }

  @Override
  public ExampleSet test() {
    return text.test();
  }

  @Override
  public String description() {
    return String.format(
        Locale.ROOT,
        "%s, %,d samples of %d bytes; %s",
        text.name(),
        train().size(),
        size.context(),
        transformer());
  }

  @Override
  public String fingerprint() {
    return String.format(
        Locale.ROOT,
        "a %s on %d samples of %d bytes, with test text %08x",
        transformer(),
        train().size(),
        size.context(),
        text.checksum());
  }

  private String transformer() {
    return String.format(Locale.ROOT, "transformer of %d layers x %d", size.layers(), size.width());
  }

  @Override
  public long parameters() {
    return size.parameters();
  }

  @Override
  public long activationsPerExample() {
    return (long) size.context() * size.width();
  }

  @Override
  public TrainableModel createModel(TrainingPlan plan, int rank) {
    return new LanguageModel(
        size,
        new TransformerStage(size, plan.seed(), rank % plan.stages(), plan.stages()),
        new NextByteLoss(),
        plan);
  }
}
