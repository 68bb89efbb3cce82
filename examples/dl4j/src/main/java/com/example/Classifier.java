package com.example;

import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.training.TrainingOptions;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.evaluation.classification.Evaluation;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.util.FeatureUtil;

/** Trains an MLP to read handwritten digits. The argument is the job's folder. */
public final class Classifier {
  private Classifier() {}

  public static void main(String[] args) {
    Path folder = Path.of(args.length > 0 ? args[0] : "digits-dl4j");
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Nesterovs(0.05, 0.9))
                .activation(Activation.RELU)
                .list()
                .layer(new DenseLayer.Builder().nIn(Digits.PIXELS).nOut(128).build())
                .layer(
                    new OutputLayer.Builder()
                        .nIn(128)
                        .nOut(Digits.CLASSES)
                        .activation(Activation.SOFTMAX)
                        .build())
                .build());
    DataSet samples = toDataSet(Digits.load(false));

    GradwireDl4j.train(net, samples, TrainingOptions.of(folder).epochs(8).batchSize(32));

    report(net, toDataSet(Digits.load(true)));
  }

  private static DataSet toDataSet(Digits digits) {
    return new DataSet(
        Nd4j.create(digits.images()), FeatureUtil.toOutcomeMatrix(digits.labels(), Digits.CLASSES));
  }

  private static void report(MultiLayerNetwork net, DataSet test) {
    Evaluation evaluation = new Evaluation();
    evaluation.eval(test.getLabels(), net.output(test.getFeatures()));
    System.out.println(
        String.format(
            Locale.ROOT,
            "accuracy %.3f, weights %08x",
            evaluation.accuracy(),
            Arrays.hashCode(net.params().toFloatVector())));
  }
}
