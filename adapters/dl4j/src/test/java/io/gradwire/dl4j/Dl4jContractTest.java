package io.gradwire.dl4j;

import io.gradwire.Communicator;
import io.gradwire.testkit.AdapterContract;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Arrays;
import java.util.List;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Tag;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.schedule.ExponentialSchedule;
import org.nd4j.linalg.schedule.ISchedule;
import org.nd4j.linalg.schedule.ScheduleType;

@Tag("slow")
class Dl4jContractTest extends AdapterContract {
  private static final double RATE = 0.02;

  private static ISchedule fallingFrom(double rate) {
    return new ExponentialSchedule(ScheduleType.ITERATION, rate, 0.99);
  }

  private static DataSet batch(int[] examples) {
    return DataSet.merge(
        Arrays.stream(examples).mapToObj(example -> Dl4jTestModels.batch(example, 1)).toList());
  }

  @Override
  protected TestModel newModel(int seed) {
    MultiLayerNetwork net =
        Dl4jTestModels.mlp(
            Dl4jTestModels.config(new Nesterovs(fallingFrom(RATE), 0.9)).seed(1 + seed));
    return new TestModel() {
      @Override
      public Replica attach(Communicator world, ReplicaOptions options) {
        return GradwireDl4j.attach(net, world, options);
      }

      @Override
      public void trainEpoch(List<int[]> batches) {
        net.fit(Dl4jTestModels.iterator(batches.stream().map(Dl4jContractTest::batch).toList()));
      }

      @Override
      public void halveLearningRate() {
        net.setLearningRate(fallingFrom(RATE / 2));
      }

      @Override
      public float[] copyWeights() {
        return Dl4jTestModels.weights(net);
      }
    };
  }
}
