package io.gradwire.testkit;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;

/**
 * A model that trains by plain SGD, and whose adapter has only the methods that have no default.
 */
class PlainSgdModel implements AdapterContract.TestModel, ModelAdapter {
  private static final int ROWS = 8;
  static final int LENGTH = ROWS * ROWS;

  final float[] weights;
  final float[] gradient = new float[LENGTH];
  ReplicaDriver replica;

  PlainSgdModel(int seed) {
    weights = gaussian(-1 - seed);
  }

  private static float[] gaussian(int seed) {
    SplittableRandom random = new SplittableRandom(seed);
    float[] values = new float[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  @Override
  public Layout layout() {
    return Layout.builder().add("weight", ROWS, ROWS).build();
  }

  @Override
  public Tensor weights() {
    return Tensor.wrap(weights);
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(gradient);
  }

  @Override
  public void runOptimizer(Round round) {
    for (int i = 0; i < LENGTH; i++) {
      weights[i] -= 0.01f * gradient[i];
    }
  }

  @Override
  public Replica attach(Communicator world, ReplicaOptions options) {
    replica = ReplicaDriver.open(world, this, options);
    return replica;
  }

  @Override
  public void trainEpoch(List<int[]> batches) {
    for (int[] batch : batches) {
      backward(batch);
      if (replica == null) {
        runOptimizer(null);
      } else {
        reportBatch(batch.length);
      }
    }
    if (replica != null) {
      reportEpoch();
    }
  }

  void reportBatch(int examples) {
    replica.onBatch(examples);
  }

  void reportEpoch() {
    replica.endEpoch();
  }

  /** Computes the gradient of the mean squared distance from each example's own target. */
  private void backward(int[] batch) {
    Arrays.fill(gradient, 0);
    for (int example : batch) {
      float[] target = gaussian(example);
      for (int i = 0; i < LENGTH; i++) {
        gradient[i] += (weights[i] - target[i]) / batch.length;
      }
    }
  }

  @Override
  public void halveLearningRate() {}

  @Override
  public float[] copyWeights() {
    return weights.clone();
  }
}
