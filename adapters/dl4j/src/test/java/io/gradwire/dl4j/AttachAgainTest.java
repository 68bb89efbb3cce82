package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.learning.config.Sgd;

/** A network that is detached and attached again continues the same checkpointed run. */
class AttachAgainTest {
  @TempDir Path folder;

  private static MultiLayerNetwork network() {
    return Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
  }

  private void trainAndSave(MultiLayerNetwork net, Communicator world, ReplicaOptions options) {
    try (Replica replica = GradwireDl4j.attach(net, world, options)) {
      net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(world.rank(), 8, 8)));
      replica.save(folder);
    }
  }

  private long resume(Communicator world, ReplicaOptions options) {
    try (Replica replica = GradwireDl4j.attach(network(), world, options)) {
      replica.restore(folder);
      return replica.step();
    }
  }

  /**
   * Trains in three phases. The second starts from changed weights, and the third from a copy of
   * the network.
   */
  private long threePhases(Communicator world, ReplicaOptions options) {
    MultiLayerNetwork net = network();
    trainAndSave(net, world, options);
    net.params().muli(0.5);
    trainAndSave(net, world, options);
    trainAndSave(net.clone(), world, options);
    return resume(world, options);
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk", "local", "sharded"})
  void theFolderResumesFromTheLastPhase(String spec) {
    ReplicaOptions options =
        spec.equals("sharded") ? ReplicaOptions.ofSharded() : ReplicaOptions.of(spec);
    assertThat(LocalGroup.run(2, world -> threePhases(world, options))).containsOnly(6L);
  }

  @ParameterizedTest
  @ValueSource(strings = {"sync", "async"})
  void theSameHoldsThroughServers(String mode) {
    try (LoopbackServers servers = new LoopbackServers(1, mode)) {
      assertThat(servers.run(1, world -> threePhases(world, ReplicaOptions.of("topk"))))
          .containsOnly(6L);
    }
  }

  @Test
  void theSameHoldsForAPipeline() {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = network();
          for (int phase = 1; phase <= 2; phase++) {
            try (Pipeline<INDArray> pipeline =
                GradwireDl4j.pipeline(net, world, PipelineOptions.ofStages(2), 1)) {
              Dl4jPipelineTest.epoch(pipeline, Dl4jTestModels.batches(0, 8, 8));
              pipeline.save(folder);
            }
          }
          try (Pipeline<INDArray> pipeline =
              GradwireDl4j.pipeline(network(), world, PipelineOptions.ofStages(2), 1)) {
            assertThat(pipeline.resume(folder)).isTrue();
            return assertThat(pipeline.step()).isEqualTo(4);
          }
        });
  }

  @Test
  void anotherNetworkIsAnotherRun() {
    ReplicaOptions options = ReplicaOptions.of("none");
    LocalGroup.run(
        1,
        world -> {
          trainAndSave(network(), world, options);
          trainAndSave(network(), world, options);
          return assertThatThrownBy(() -> resume(world, options))
              .hasMessageContaining("different runs");
        });
  }
}
