package io.gradwire.experiments.model;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.loss.Loss;
import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.TrainingPlan;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Random;

/**
 * A DJL classifier of square grey images: two convolutions with batch norm, and two dense layers.
 */
final class ConvNetClassifier extends DjlTrainableModel {
  private static final List<Integer> FILTERS = List.of(16, 32);
  private static final int KERNEL = 3;
  private static final int STRIDE = 2;
  private static final int HIDDEN_WIDTH = 64;
  private static final int TEST_BATCH = 500;
  private static final Loss LOSS = Loss.softmaxCrossEntropyLoss();

  ConvNetClassifier(ClassificationTask task, TrainingPlan plan) {
    super(network(task.classes(), plan.seed()), inputShape(task.train(), plan.batch()), LOSS, plan);
  }

  private static Shape inputShape(ExampleSet examples, int batch) {
    int side = (int) Math.sqrt(examples.source().features());
    return new Shape(batch, 1, side, side);
  }

  private static Block network(int classes, long seed) {
    SequentialBlock network = new SequentialBlock();
    for (int filters : FILTERS) {
      network
          .add(
              Conv2d.builder()
                  .setFilters(filters)
                  .setKernelShape(new Shape(KERNEL, KERNEL))
                  .optStride(new Shape(STRIDE, STRIDE))
                  .optBias(false)
                  .build())
          .add(BatchNorm.builder().build())
          .add(Activation.reluBlock());
    }
    network
        .add(Blocks.batchFlattenBlock())
        .add(Linear.builder().setUnits(HIDDEN_WIDTH).build())
        .add(Activation.reluBlock())
        .add(Linear.builder().setUnits(classes).build());
    // The engine's own generator is shared by all threads, so it would not repeat.
    Random random = new Random(seed);
    network.setInitializer(
        (manager, shape, type) -> {
          float[] values = new float[Math.toIntExact(shape.size())];
          double deviation = Math.sqrt(2.0 * shape.head() / values.length);
          for (int i = 0; i < values.length; i++) {
            values[i] = (float) (deviation * random.nextGaussian());
          }
          return manager.create(values, shape);
        },
        Parameter.Type.WEIGHT);
    return network;
  }

  /** The number of weights, including the running statistics. */
  static long parameters(ClassificationTask task) {
    long side = inputShape(task.train(), 1).tail();
    long channels = 1;
    long count = 0;
    for (int filters : FILTERS) {
      count += (channels * KERNEL * KERNEL + 4) * filters;
      side = (side - KERNEL) / STRIDE + 1;
      channels = filters;
    }
    return count
        + (channels * side * side + 1) * HIDDEN_WIDTH
        + (HIDDEN_WIDTH + 1L) * task.classes();
  }

  @Override
  public double fit(ExampleSet examples) {
    try (NDManager step = model.getNDManager().newSubManager()) {
      return step(images(examples, step), labels(examples, step));
    }
  }

  @Override
  public Score score(ExampleSet examples) {
    double correct = 0;
    double loss = 0;
    for (int from = 0; from < examples.size(); from += TEST_BATCH) {
      ExampleSet slice = examples.slice(from, Math.min(examples.size(), from + TEST_BATCH));
      try (NDManager step = model.getNDManager().newSubManager()) {
        NDList labels = labels(slice, step);
        NDList logits = predict(images(slice, step));
        correct += (double) logits.head().argMax(1).eq(labels.head()).countNonzero().getLong();
        loss += LOSS.evaluate(labels, logits).getFloat() * slice.size();
      }
    }
    return new Score(correct, loss);
  }

  private static NDList images(ExampleSet examples, NDManager manager) {
    float[] row = new float[examples.source().features()];
    FloatBuffer pixels = FloatBuffer.allocate(examples.size() * row.length);
    for (int id : examples.ids()) {
      examples.source().readFeatures(id, row);
      pixels.put(row);
    }
    return new NDList(manager.create(pixels.array(), inputShape(examples, examples.size())));
  }

  private static NDList labels(ExampleSet examples, NDManager manager) {
    return new NDList(
        manager.create(
            Arrays.stream(examples.ids()).mapToLong(examples.source()::label).toArray()));
  }
}
