package com.example;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Activation;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.ParameterStore;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.training.TrainingOptions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.stream.IntStream;

/** Trains an MLP to read handwritten digits. The argument is the job's folder. */
public final class Classifier {
  private Classifier() {}

  public static void main(String[] args) throws IOException, TranslateException {
    // Without these, DJL reports its use to its makers and downloads what it misses.
    System.setProperty("OPT_OUT_TRACKING", "true");
    System.setProperty("ai.djl.offline", "true");

    Path folder = Path.of(args.length > 0 ? args[0] : "digits-djl");
    TrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.003f)).build());
    try (Model model = Model.newInstance("mlp")) {
      model.setBlock(
          new SequentialBlock()
              .add(Linear.builder().setUnits(128).build())
              .add(Activation::relu)
              .add(Linear.builder().setUnits(Digits.CLASSES).build()));
      ArrayDataset samples = toDataset(model.getNDManager(), Digits.load(false));

      GradwireDjl.train(model, config, samples, TrainingOptions.of(folder).epochs(8).batchSize(32));

      report(model, Digits.load(true));
    }
  }

  /** DJL requires a sampling, but gradwire chooses the batches. */
  private static ArrayDataset toDataset(NDManager arrays, Digits digits) {
    return new ArrayDataset.Builder()
        .setData(arrays.create(digits.images()))
        .optLabels(arrays.create(digits.labels()))
        .setSampling(1, false)
        .build();
  }

  private static void report(Model model, Digits test) {
    NDManager arrays = model.getNDManager();
    NDList images = new NDList(arrays.create(test.images()));
    NDArray scores =
        model.getBlock().forward(new ParameterStore(arrays, false), images, false).head();
    long[] answers = scores.argMax(1).toLongArray();
    long right =
        IntStream.range(0, answers.length).filter(i -> answers[i] == test.labels()[i]).count();
    Object[] weights =
        model.getBlock().getParameters().values().stream()
            .map(Parameter::getArray)
            .map(NDArray::toFloatArray)
            .toArray();
    System.out.println(
        String.format(
            Locale.ROOT,
            "accuracy %.3f, weights %08x",
            (double) right / answers.length,
            Arrays.deepHashCode(weights)));
  }
}
