package io.gradwire.dl4j;

import io.gradwire.LocalGroup;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.deeplearning4j.datasets.iterator.ExistingDataSetIterator;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.MultiLayerConfiguration;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;

/** Small networks and data, which are the same on every thread for the same seed. */
final class Dl4jTestModels {
  static final int FEATURES = 6;
  static final int CLASSES = 3;

  private Dl4jTestModels() {}

  static NeuralNetConfiguration.Builder config(IUpdater updater) {
    return new NeuralNetConfiguration.Builder()
        .seed(1)
        .activation(Activation.TANH)
        .updater(updater);
  }

  static Layer hidden() {
    return new DenseLayer.Builder().nIn(FEATURES).nOut(8).build();
  }

  static Layer output() {
    return new OutputLayer.Builder().nIn(8).nOut(CLASSES).activation(Activation.SOFTMAX).build();
  }

  static MultiLayerNetwork nesterovMlp() {
    return mlp(config(new Nesterovs(0.1, 0.9)));
  }

  static MultiLayerNetwork mlp(NeuralNetConfiguration.Builder config) {
    return multiLayer(config.list(hidden(), output()));
  }

  static MultiLayerNetwork multiLayer(MultiLayerConfiguration.Builder layers) {
    MultiLayerNetwork network = new MultiLayerNetwork(layers.build());
    network.init();
    return network;
  }

  static ComputationGraph graph(NeuralNetConfiguration.Builder config) {
    ComputationGraph graph =
        new ComputationGraph(
            config
                .graphBuilder()
                .addInputs("in")
                .addLayer("hidden", hidden(), "in")
                .addLayer("out", output(), "hidden")
                .setOutputs("out")
                .build());
    graph.init();
    return graph;
  }

  /** Examples whose class is the largest of their first features. */
  static DataSet batch(long seed, int examples) {
    float[] features = LocalGroup.gaussian(seed, examples * FEATURES);
    float[][] labels = new float[examples][CLASSES];
    for (int i = 0; i < examples; i++) {
      int row = i * FEATURES;
      labels[i][
              IntStream.range(0, CLASSES)
                  .reduce((a, b) -> features[row + b] > features[row + a] ? b : a)
                  .orElseThrow()] =
          1;
    }
    return new DataSet(
        Nd4j.create(features, new int[] {examples, FEATURES}, 'c'), Nd4j.create(labels));
  }

  /** One batch of each size. */
  static List<DataSet> batches(int seed, int... sizes) {
    return IntStream.range(0, sizes.length)
        .mapToObj(i -> batch(1000L * seed + i, sizes[i]))
        .toList();
  }

  static DataSetIterator iterator(List<DataSet> batches) {
    return new ExistingDataSetIterator(batches);
  }

  /** The batches with which one worker would take the same steps as the shards do together. */
  static List<DataSet> merged(List<List<DataSet>> shards, int batchesPerRound) {
    int longest = shards.stream().mapToInt(List::size).max().orElseThrow();
    List<DataSet> merged = new ArrayList<>();
    for (int at = 0; at < longest; at += batchesPerRound) {
      int from = at;
      merged.add(
          DataSet.merge(
              shards.stream()
                  .flatMap(shard -> shard.stream().skip(from).limit(batchesPerRound))
                  .toList()));
    }
    return merged;
  }

  static float[] weights(Model model) {
    return model.params().dup().data().asFloat();
  }
}
