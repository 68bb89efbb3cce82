package com.example;

import io.gradwire.Communicator;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.spark.GradwireSpark;
import io.gradwire.training.Replica;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.deeplearning4j.datasets.iterator.utilty.ListDataSetIterator;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.evaluation.classification.Evaluation;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;

/** Learns whether a point lies in a circle. Arguments: the checkpoint folder, and the workers. */
public final class TrainOnSpark {
  private static final int EPOCHS = 15;

  private TrainOnSpark() {}

  public static void main(String[] args) {
    String checkpoints = Path.of(args[0]).toAbsolutePath().toString();
    int workers = Integer.parseInt(args[1]);
    SparkConf conf = new SparkConf().setAppName("circle");
    conf.setIfMissing("spark.master", "local[" + workers + "]");

    try (JavaSparkContext spark = new JavaSparkContext(conf)) {
      spark.setLogLevel("WARN");
      JavaRDD<float[]> points = spark.parallelize(points(1, 4000), workers);
      List<float[]> results =
          GradwireSpark.run(points, (world, rows) -> train(world, rows, Path.of(checkpoints)));

      MultiLayerNetwork net = network();
      net.setParams(Nd4j.createFromArray(results.get(0)).reshape(1, -1));
      Evaluation test = net.evaluate(batches(points(2, 1000).iterator()));
      System.out.printf(Locale.ROOT, "accuracy %.3f%n", test.accuracy());
      if (test.accuracy() < 0.9) {
        throw new IllegalStateException("the network has not learned the circle");
      }
    }
  }

  /** Runs in each task, and again from the top if an executor is lost. */
  static float[] train(Communicator world, Iterator<float[]> rows, Path checkpoints) {
    DataSetIterator shard = batches(rows);
    MultiLayerNetwork net = network();
    try (Replica replica = GradwireDl4j.attach(net, world, "int4")) {
      replica.resume(checkpoints);
      while (replica.epoch() < EPOCHS) {
        net.fit(shard);
        replica.save(checkpoints);
      }
    }
    return world.rank() == 0 ? net.params().toFloatVector() : null;
  }

  static MultiLayerNetwork network() {
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Adam(0.02))
                .list(
                    new DenseLayer.Builder().nIn(2).nOut(64).activation(Activation.RELU).build(),
                    new OutputLayer.Builder()
                        .nIn(64)
                        .nOut(2)
                        .activation(Activation.SOFTMAX)
                        .build())
                .build());
    net.init();
    return net;
  }

  static DataSetIterator batches(Iterator<float[]> points) {
    List<DataSet> examples = new ArrayList<>();
    points.forEachRemaining(
        p -> {
          float inside = p[0] * p[0] + p[1] * p[1] < 0.6 ? 1 : 0;
          float[][] label = {{inside, 1 - inside}};
          examples.add(new DataSet(Nd4j.create(new float[][] {p}), Nd4j.create(label)));
        });
    return new ListDataSetIterator<>(examples, 100);
  }

  static List<float[]> points(long seed, int count) {
    SplittableRandom random = new SplittableRandom(seed);
    return IntStream.range(0, count)
        .mapToObj(i -> new float[] {random.nextFloat(-1, 1), random.nextFloat(-1, 1)})
        .toList();
  }
}
