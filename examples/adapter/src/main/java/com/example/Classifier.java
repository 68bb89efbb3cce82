package com.example;

import com.example.LogisticModel.Example;
import io.gradwire.Communicator;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import java.util.Arrays;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/** Trains a {@link LogisticModel} on a group. The argument is a spec, by default {@code local}. */
public final class Classifier {
  static final int FEATURES = 32;
  private static final int EPOCHS = 5;
  private static final int BATCHES = 50;
  private static final int BATCH_SIZE = 16;

  private Classifier() {}

  public static void main(String[] args) {
    LogisticModel model = new LogisticModel(FEATURES, 1);
    ReplicaOptions options = ReplicaOptions.of(args.length > 0 ? args[0] : "local");

    try (Communicator world = Communicator.fromEnvironment();
        ReplicaDriver replica = ReplicaDriver.open(world, new LogisticAdapter(model), options)) {
      while (replica.epoch() < EPOCHS) {
        for (int batch = world.rank(); batch < BATCHES; batch += world.size()) {
          model.backward(examples(IntStream.range(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE)));
          replica.onBatch(BATCH_SIZE); // In place of model.step().
        }
        replica.endEpoch();
      }
      System.out.println(
          String.format(
              Locale.ROOT,
              "rank %d of %d: accuracy %.3f, weights %08x",
              world.rank(),
              world.size(),
              accuracy(model),
              Arrays.hashCode(model.weights)));
    }
  }

  /** The examples with these numbers. The label says on which side of a plane a point lies. */
  static Example[] examples(IntStream numbers) {
    return numbers.mapToObj(Classifier::example).toArray(Example[]::new);
  }

  private static Example example(int number) {
    SplittableRandom random = new SplittableRandom(number);
    float[] features = new float[FEATURES];
    double side = 0;
    for (int i = 0; i < FEATURES; i++) {
      features[i] = (float) random.nextGaussian();
      side += Math.sin(i) * features[i];
    }
    return new Example(features, side > 0 ? 1 : 0);
  }

  /** The share of right answers on examples that no rank has trained on. */
  private static double accuracy(LogisticModel model) {
    return Arrays.stream(examples(IntStream.range(-1000, 0)))
        .mapToInt(each -> Math.round(model.predict(each.features())) == each.label() ? 1 : 0)
        .average()
        .orElseThrow();
  }
}
