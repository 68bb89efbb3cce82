package com.example;

import java.util.Arrays;
import java.util.Random;

/**
 * The framework of this example, which knows nothing of gradwire: logistic regression, trained by
 * SGD with momentum at a falling rate.
 */
final class LogisticModel {
  /** Features with a label of 0 or 1. */
  record Example(float[] features, int label) {}

  final float[] weights;
  final float[] gradient;
  final float[] velocity;
  double rate = 0.1;
  double momentum = 0.9;
  long steps;

  LogisticModel(int features, long seed) {
    weights = new float[features];
    gradient = new float[features];
    velocity = new float[features];
    Random random = new Random(seed);
    for (int i = 0; i < features; i++) {
      weights[i] = (float) random.nextGaussian(0, 0.1);
    }
  }

  /** The probability of the label 1. */
  double predict(float[] features) {
    double sum = 0;
    for (int i = 0; i < weights.length; i++) {
      sum += weights[i] * features[i];
    }
    return 1 / (1 + Math.exp(-sum));
  }

  /** Overwrites the gradient with that of the batch's mean loss. */
  void backward(Example[] batch) {
    Arrays.fill(gradient, 0);
    for (Example example : batch) {
      float error = (float) (predict(example.features()) - example.label()) / batch.length;
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] += error * example.features()[i];
      }
    }
  }

  /** Updates the weights from the gradient. */
  void step() {
    float currentRate = (float) (rate / (1 + 0.01 * steps++));
    for (int i = 0; i < weights.length; i++) {
      velocity[i] = (float) momentum * velocity[i] + gradient[i];
      weights[i] -= currentRate * velocity[i];
    }
  }
}
