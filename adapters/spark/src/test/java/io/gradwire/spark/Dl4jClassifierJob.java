package io.gradwire.spark;

import io.gradwire.Communicator;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.training.Replica;
import java.io.Serializable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import org.apache.spark.api.java.function.VoidFunction;
import org.deeplearning4j.datasets.iterator.ExistingDataSetIterator;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Nesterovs;

/**
 * Trains a DL4J network under top-k, so that a resume is exact only if every residual is restored.
 */
final class Dl4jClassifierJob {
  static final int EPOCHS = 4;

  private static final int FEATURES = 32;
  private static final int BATCH = 8;

  record Trained(long resumedAtStep, long steps, float[] weights) implements Serializable {}

  private Dl4jClassifierJob() {}

  /** Each row is the seed of one batch. The hook is called with the number of each step. */
  static Trained train(
      Communicator world, Iterator<Integer> rows, Path folder, VoidFunction<Integer> hook) {
    List<DataSet> batches = new ArrayList<>();
    rows.forEachRemaining(seed -> batches.add(batch(seed)));
    MultiLayerNetwork net = network();
    net.setListeners(
        new BaseTrainingListener() {
          @Override
          public void iterationDone(Model model, int iteration, int epoch) {
            try {
              hook.call(iteration);
            } catch (Exception e) {
              throw new IllegalStateException(e);
            }
          }
        });
    try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.05")) {
      replica.resume(folder);
      long resumedAtStep = replica.step();
      while (replica.epoch() < EPOCHS) {
        net.fit(new ExistingDataSetIterator(batches));
        replica.save(folder);
      }
      return new Trained(resumedAtStep, replica.step(), net.params().dup().data().asFloat());
    }
  }

  private static MultiLayerNetwork network() {
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Nesterovs(0.05, 0.9))
                .list(
                    new DenseLayer.Builder()
                        .nIn(FEATURES)
                        .nOut(256)
                        .activation(Activation.TANH)
                        .build(),
                    new OutputLayer.Builder()
                        .nIn(256)
                        .nOut(2)
                        .activation(Activation.SOFTMAX)
                        .build())
                .build());
    net.init();
    return net;
  }

  private static DataSet batch(int seed) {
    Random random = new Random(seed);
    float[][] features = new float[BATCH][FEATURES];
    float[][] labels = new float[BATCH][2];
    for (int i = 0; i < BATCH; i++) {
      for (int j = 0; j < FEATURES; j++) {
        features[i][j] = (float) random.nextGaussian();
      }
      labels[i][features[i][0] > features[i][1] ? 0 : 1] = 1;
    }
    return new DataSet(Nd4j.create(features), Nd4j.create(labels));
  }
}
