package com.example;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;

/**
 * Fits a linear model by SGD. A rank's examples show only its own share of the features, so it gets
 * the other weights right only through the group.
 */
public final class Regression {
  private static final int FEATURES = 2048;
  private static final int STEPS = 400;

  private Regression() {}

  public static void main(String[] args) {
    float[] weights = new float[FEATURES];
    float[] gradient = new float[FEATURES];
    Compression compression = Compression.parse("topk:density=0.1");

    try (Communicator world = Communicator.fromEnvironment();
        GradientReducer reducer = world.reducer("model", Layout.flat(FEATURES), compression)) {
      Random random = new Random(world.rank());
      for (int step = 0; step < STEPS; step++) {
        backward(weights, gradient, random, world);
        reducer.reduce(Tensor.wrap(gradient)); // Now the mean over all ranks.
        for (int i = 0; i < FEATURES; i++) {
          weights[i] -= 0.05f * gradient[i];
        }
      }
      System.out.println(
          String.format(
              Locale.ROOT,
              "rank %d of %d: accuracy %.3f, weights %08x",
              world.rank(),
              world.size(),
              accuracy(weights),
              Arrays.hashCode(weights)));
    }
  }

  /** The squared error's gradient, on a batch with one example for each of this rank's features. */
  private static void backward(
      float[] weights, float[] gradient, Random random, Communicator world) {
    Arrays.fill(gradient, 0);
    for (int i = world.rank(); i < FEATURES; i += world.size()) {
      float x = (float) random.nextGaussian();
      gradient[i] = (weights[i] * x - truth(i) * x) * x;
    }
  }

  private static float truth(int feature) {
    return (float) Math.sin(feature);
  }

  /** The share of weights that are within 0.05 of the true ones. */
  private static double accuracy(float[] weights) {
    int right = 0;
    for (int i = 0; i < FEATURES; i++) {
      right += Math.abs(weights[i] - truth(i)) < 0.05 ? 1 : 0;
    }
    return (double) right / FEATURES;
  }
}
