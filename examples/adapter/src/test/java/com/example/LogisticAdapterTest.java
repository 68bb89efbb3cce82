package com.example;

import io.gradwire.Communicator;
import io.gradwire.testkit.AdapterContract;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import java.util.Arrays;
import java.util.List;

class LogisticAdapterTest extends AdapterContract {
  @Override
  protected TestModel newModel(int seed) {
    LogisticModel model = new LogisticModel(Classifier.FEATURES, seed);
    return new TestModel() {
      private ReplicaDriver replica;

      @Override
      public Replica attach(Communicator world, ReplicaOptions options) {
        replica = ReplicaDriver.open(world, new LogisticAdapter(model), options);
        return replica;
      }

      @Override
      public void trainEpoch(List<int[]> batches) {
        for (int[] batch : batches) {
          model.backward(Classifier.examples(Arrays.stream(batch)));
          if (replica == null) {
            model.step();
          } else {
            replica.onBatch(batch.length);
          }
        }
        if (replica != null) {
          replica.endEpoch();
        }
      }

      @Override
      public void halveLearningRate() {
        model.rate /= 2;
      }

      @Override
      public float[] copyWeights() {
        return model.weights.clone();
      }
    };
  }
}
