package com.example;

import io.gradwire.Communicator;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.training.Replica;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.ViewIterator;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Nesterovs;

/** Trains an MLP to tell noisy points apart. Each rank has a shard of its own. */
public final class Classifier {
  private static final int FEATURES = 32;
  private static final int CLASSES = 4;

  private Classifier() {}

  public static void main(String[] args) {
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Nesterovs(0.02, 0.9))
                .activation(Activation.RELU)
                .list()
                .layer(new DenseLayer.Builder().nIn(FEATURES).nOut(128).build())
                .layer(
                    new OutputLayer.Builder()
                        .nIn(128)
                        .nOut(CLASSES)
                        .activation(Activation.SOFTMAX)
                        .build())
                .build());
    net.init();

    try (Communicator world = Communicator.fromEnvironment();
        Replica replica = GradwireDl4j.attach(net, world, "local")) {
      while (replica.epoch() < 3) {
        net.fit(shard(world.rank()));
      }
      report(net, world, replica);
    }
  }

  /** Stands in for your data. The class says which feature is raised. */
  private static DataSetIterator shard(int seed) {
    Random random = new Random(seed);
    float[][] features = new float[1024][FEATURES];
    float[][] labels = new float[features.length][CLASSES];
    for (int i = 0; i < features.length; i++) {
      int label = random.nextInt(CLASSES);
      labels[i][label] = 1;
      for (int j = 0; j < FEATURES; j++) {
        features[i][j] = (float) random.nextGaussian() + (j == label ? 5 : 0);
      }
    }
    return new ViewIterator(new DataSet(Nd4j.create(features), Nd4j.create(labels)), 64);
  }

  private static void report(MultiLayerNetwork net, Communicator world, Replica replica) {
    System.out.println(
        String.format(
            Locale.ROOT,
            "rank %d of %d: accuracy %.3f, weights %08x after %d steps",
            world.rank(),
            world.size(),
            net.evaluate(shard(-1)).accuracy(),
            Arrays.hashCode(net.params().toFloatVector()),
            replica.step()));
  }
}
