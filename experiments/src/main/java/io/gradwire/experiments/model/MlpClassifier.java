package io.gradwire.experiments.model;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.weights.WeightInit;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.lossfunctions.LossFunctions;

/** A DL4J classifier with ReLU layers, trained with a cosine learning rate. */
final class MlpClassifier implements TrainableModel {

  private static final int TEST_BATCH = 500;

  private final MultiLayerNetwork network;
  private final int classes;
  private @Nullable DataSet batch;

  MlpClassifier(ClassificationTask task, boolean frozenBody, TrainingPlan plan) {
    List<Integer> widths = task.widths();
    classes = task.classes();
    CosineLearningRate rate = new CosineLearningRate(plan.learningRate(), plan.steps());
    NeuralNetConfiguration.ListBuilder layers =
        new NeuralNetConfiguration.Builder()
            // Avoid a seed of 0, which makes ND4J seed from the clock.
            .seed(new SplittableRandom(plan.seed()).nextLong(1, Integer.MAX_VALUE))
            .weightInit(WeightInit.XAVIER)
            .updater(
                plan.optimizer() == OptimizerKind.NESTEROV
                    ? new Nesterovs(rate, OptimizerKind.MOMENTUM)
                    : new Adam(rate))
            .weightDecay(plan.optimizer() == OptimizerKind.ADAMW ? OptimizerKind.WEIGHT_DECAY : 0)
            .list();
    int last = widths.size() - 2;
    for (int i = 0; i < last; i++) {
      DenseLayer layer =
          new DenseLayer.Builder()
              .nIn(widths.get(i))
              .nOut(widths.get(i + 1))
              .activation(Activation.RELU)
              .build();
      layers.layer(frozenBody ? new FrozenLayer(layer) : layer);
    }
    layers.layer(
        new OutputLayer.Builder(LossFunctions.LossFunction.MCXENT)
            .nIn(widths.get(last))
            .nOut(classes)
            .activation(Activation.SOFTMAX)
            .build());
    network = new MultiLayerNetwork(layers.build());
    network.init();
  }

  @Override
  public Replica attach(
      Communicator world, ReplicaOptions replica, @Nullable PipelineOptions stages) {
    return GradwireDl4j.attach(network, world, replica);
  }

  @Override
  public Tensor weights() {
    return GradwireDl4j.tensor(network.params());
  }

  @Override
  public void setWeights(float[] weights) {
    weights().write(0, weights, 0, weights.length);
  }

  /** Does nothing: ND4J frees its arrays when they are garbage-collected. */
  @Override
  public void close() {}

  @Override
  public double fit(ExampleSet examples) {
    network.fit(load(examples));
    return network.score();
  }

  @Override
  public Score score(ExampleSet examples) {
    double correct = 0;
    double loss = 0;
    for (int from = 0; from < examples.size(); from += TEST_BATCH) {
      ExampleSet slice = examples.slice(from, Math.min(examples.size(), from + TEST_BATCH));
      float[][] probabilities = network.output(load(slice).getFeatures(), false).toFloatMatrix();
      for (int i = 0; i < slice.size(); i++) {
        float[] row = probabilities[i];
        int label = slice.source().label(slice.ids()[i]);
        int predicted =
            IntStream.range(0, classes).reduce((a, b) -> row[b] > row[a] ? b : a).orElseThrow();
        correct += predicted == label ? 1 : 0;
        loss -= Math.log(Math.max(row[label], Float.MIN_NORMAL));
      }
    }
    return new Score(correct, loss);
  }

  /** Loads the examples into arrays that are reused from batch to batch. */
  private DataSet load(ExampleSet examples) {
    int width = examples.source().features();
    if (batch == null || batch.numExamples() != examples.size()) {
      batch =
          new DataSet(
              Nd4j.create(new int[] {examples.size(), width}, 'c'),
              Nd4j.create(new int[] {examples.size(), classes}, 'c'));
    }
    Tensor features = GradwireDl4j.tensor(batch.getFeatures());
    Tensor labels = GradwireDl4j.tensor(batch.getLabels());
    float[] row = new float[width];
    for (int i = 0; i < examples.size(); i++) {
      int id = examples.ids()[i];
      examples.source().readFeatures(id, row);
      features.write((long) i * width, row, 0, width);
      float[] oneHot = new float[classes];
      oneHot[examples.source().label(id)] = 1;
      labels.write((long) i * classes, oneHot, 0, classes);
    }
    return batch;
  }
}
