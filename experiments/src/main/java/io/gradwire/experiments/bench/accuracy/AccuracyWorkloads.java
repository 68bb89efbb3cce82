package io.gradwire.experiments.bench.accuracy;

import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.MnistFolderLoader;
import io.gradwire.experiments.data.TextDataset;
import io.gradwire.experiments.data.WordNetDataset;
import io.gradwire.experiments.model.ClassificationWorkload;
import io.gradwire.experiments.model.ClassificationWorkload.Network;
import io.gradwire.experiments.model.LanguageModelWorkload;
import io.gradwire.experiments.model.TransformerDimensions;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingRun;
import io.gradwire.experiments.train.run.TrainingWorkload;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;

/** Loads the data of the {@link AccuracyTask}s, and pretrains the models that are fine-tuned. */
final class AccuracyWorkloads {
  private static final int CONTEXT = 32;
  private static final TransformerDimensions SMALL = new TransformerDimensions(2, 64, CONTEXT);
  private static final TransformerDimensions LARGE = new TransformerDimensions(4, 160, CONTEXT);
  private static final List<Integer> BODY = List.of(256);
  private static final int PRETRAINING_STEPS = 800;
  private static final int PRETRAINING_BATCH = 32;

  private record Key(AccuracyTask task, boolean validates) {}

  private final Path dictionary;
  private final Path images;
  private final Map<Key, TrainingWorkload> workloads = new HashMap<>();
  private final Map<AccuracyTask, float[]> pretrained = new EnumMap<>(AccuracyTask.class);

  AccuracyWorkloads(Path dictionary, Path images) {
    this.dictionary = dictionary;
    this.images = images;
  }

  /** With {@code validates}, the workload tests on the end of its training set. */
  synchronized TrainingWorkload of(AccuracyTask task, boolean validates) {
    return workloads.computeIfAbsent(new Key(task, validates), key -> load(task, validates));
  }

  private TrainingWorkload load(AccuracyTask task, boolean validates) {
    UnaryOperator<TextDataset> text = all -> validates ? all.withValidationSplit() : all;
    UnaryOperator<ClassificationTask> labelled = all -> validates ? all.withValidationSplit() : all;
    return switch (task) {
      case GPT, GPT_LARGE ->
          new LanguageModelWorkload(
              text.apply(TextDataset.dictionary(dictionary, CONTEXT)),
              task == AccuracyTask.GPT ? SMALL : LARGE);
      case FINETUNE -> new LanguageModelWorkload(text.apply(TextDataset.wordNet(CONTEXT)), SMALL);
      case WORDNET -> new ClassificationWorkload(labelled.apply(WordNetDataset.load()));
      case FASHION -> new ClassificationWorkload(labelled.apply(MnistFolderLoader.load(images)));
      case SPLIT ->
          new ClassificationWorkload(
              labelled.apply(MnistFolderLoader.load(images)), Network.MLP, 2);
      case CNN ->
          new ClassificationWorkload(
              labelled.apply(MnistFolderLoader.load(images)), Network.CNN, 1);
      case HEAD -> {
        ClassificationTask all = labelled.apply(MnistFolderLoader.load(images));
        yield new ClassificationWorkload(all.with(all.train(), BODY), Network.FROZEN_BODY, 1);
      }
    };
  }

  /** The first weights of a task's model, or none if it starts from its seed alone. */
  synchronized float[] pretrainedWeights(AccuracyTask task) {
    return pretrained.computeIfAbsent(
        task,
        unused ->
            switch (task) {
              case FINETUNE -> pretrain(load(AccuracyTask.GPT, true), 0.012);
              case HEAD -> pretrainBody();
              default -> new float[0];
            });
  }

  private float[] pretrainBody() {
    ClassificationTask all = MnistFolderLoader.load(images).withValidationSplit();
    ClassificationTask half =
        all.with(all.train().withLabels(label -> 2 * label < all.classes()), BODY);
    float[] weights = pretrain(new ClassificationWorkload(half), 0.001);
    return Arrays.copyOf(weights, (all.train().source().features() + 1) * BODY.get(0));
  }

  private static float[] pretrain(TrainingWorkload workload, double rate) {
    TrainingPlan plan =
        InProcessJob.plan(
            "none",
            OptimizerKind.ADAM,
            PRETRAINING_STEPS,
            PRETRAINING_STEPS,
            PRETRAINING_BATCH,
            rate,
            0);
    return InProcessJob.run(
        1,
        world -> {
          try (TrainableModel model = workload.createModel(plan, 0)) {
            new TrainingRun(world, workload, plan, Duration.ZERO, (step, loss) -> {}).run(model);
            float[] weights = new float[Math.toIntExact(workload.parameters())];
            model.weights().read(0, weights, 0, weights.length);
            return weights;
          }
        });
  }
}
