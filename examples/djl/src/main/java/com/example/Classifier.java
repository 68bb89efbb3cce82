package com.example;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import io.gradwire.Communicator;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.djl.ReplicaTrainer;
import java.io.IOException;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;

/** Trains an MLP to tell noisy points apart. Each rank has a shard of its own. */
public final class Classifier {
  private static final int FEATURES = 32;
  private static final int CLASSES = 4;

  private Classifier() {}

  public static void main(String[] args) throws IOException, TranslateException {
    // Without these, DJL reports its use to its makers and downloads what it misses.
    System.setProperty("OPT_OUT_TRACKING", "true");
    System.setProperty("ai.djl.offline", "true");

    TrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.01f)).build())
            .addEvaluator(new Accuracy())
            .addTrainingListeners(new EvaluatorTrainingListener());
    try (Model model = Model.newInstance("mlp")) {
      model.setBlock(
          new SequentialBlock()
              .add(Linear.builder().setUnits(128).build())
              .add(Activation::relu)
              .add(Linear.builder().setUnits(CLASSES).build()));
      NDManager arrays = model.getNDManager();

      try (Communicator world = Communicator.fromEnvironment();
          ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "int4")) {
        trainer.initialize(new Shape(1, FEATURES));
        while (trainer.replica().epoch() < 3) {
          EasyTrain.fit(trainer, 1, shard(arrays, world.rank()), shard(arrays, -1));
        }
        report(trainer, world);
      }
    }
  }

  /** Stands in for your data. The class says which feature is raised. */
  private static Dataset shard(NDManager arrays, int seed) {
    Random random = new Random(seed);
    float[][] features = new float[1024][FEATURES];
    int[] labels = random.ints(features.length, 0, CLASSES).toArray();
    for (int i = 0; i < features.length; i++) {
      for (int j = 0; j < FEATURES; j++) {
        features[i][j] = (float) random.nextGaussian() + (j == labels[i] ? 5 : 0);
      }
    }
    return new ArrayDataset.Builder()
        .setData(arrays.create(features))
        .optLabels(arrays.create(labels))
        .setSampling(64, false)
        .build();
  }

  private static void report(Trainer trainer, Communicator world) {
    Object[] weights =
        trainer.getModel().getBlock().getParameters().values().stream()
            .map(Parameter::getArray)
            .map(NDArray::toFloatArray)
            .toArray();
    System.out.println(
        String.format(
            Locale.ROOT,
            "rank %d of %d: accuracy %.3f, weights %08x",
            world.rank(),
            world.size(),
            trainer.getTrainingResult().getValidateEvaluation("Accuracy"),
            Arrays.deepHashCode(weights)));
  }
}
