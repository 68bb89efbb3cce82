package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.ElasticGroup;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.config.Adam;

/** Tests that every worker of an elastic pipeline ends with the whole trained network. */
class Dl4jElasticPipelineTest {
  private static final PipelineOptions TWO = PipelineOptions.ofStages(2).microBatches(2);
  private static final List<DataSet> BATCHES = Dl4jTestModels.batches(1, 8, 8, 8);

  private static MultiLayerNetwork network() {
    return Dl4jTestModels.multiLayer(
        Dl4jTestModels.config(new Adam(0.01))
            .list(
                new DenseLayer.Builder().nOut(8).build(),
                new BatchNormalization.Builder().build(),
                new OutputLayer.Builder()
                    .nOut(Dl4jTestModels.CLASSES)
                    .activation(Activation.SOFTMAX)
                    .build())
            .setInputType(InputType.feedForward(Dl4jTestModels.FEATURES)));
  }

  @Test
  void aLeaderWhoseReplicaHasStoppedStillGetsTheWholeNetwork() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3)) {
      List<float[]> weights =
          group.run(
              world -> {
                MultiLayerNetwork net = network();
                try (Pipeline<INDArray> pipeline = GradwireDl4j.pipeline(net, world, TWO, 1)) {
                  Dl4jPipelineTest.epoch(pipeline, BATCHES);
                  if (world.rank() == 1) {
                    group.kill(world);
                    return Dl4jTestModels.weights(net);
                  }
                  Dl4jPipelineTest.epoch(pipeline, BATCHES);
                }
                assertThat(net.getIterationCount()).isEqualTo(6);
                return Dl4jTestModels.weights(net);
              });
      assertThat(weights.get(0))
          .isEqualTo(weights.get(2))
          .isEqualTo(weights.get(3))
          .isNotEqualTo(weights.get(1));
    }
  }

  @Test
  void aReplacementTakesUpTheStageWithItsOptimizerAndEpoch() throws Exception {
    AtomicLong epochs = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(4, 3)) {
      List<float[]> weights =
          group.runReplacingRankOne(
              (world, isReplacement) -> {
                MultiLayerNetwork net = network();
                try (Pipeline<INDArray> pipeline = GradwireDl4j.pipeline(net, world, TWO, 1)) {
                  while (pipeline.epoch() < epochs.get()) {
                    Dl4jPipelineTest.epoch(pipeline, BATCHES);
                    if (world.rank() == 1 && !isReplacement) {
                      group.kill(world);
                      return null;
                    }
                    if (isReplacement && pipeline.isReplicaRunning()) {
                      epochs.compareAndSet(Long.MAX_VALUE, pipeline.epoch() + 1);
                    }
                  }
                }
                assertThat(net.getEpochCount()).isEqualTo(epochs.get());
                return Dl4jTestModels.weights(net);
              },
              () -> epochs.set(0));
      assertThat(weights).allSatisfy(each -> assertThat(each).isEqualTo(weights.get(0)));
    }
  }
}
