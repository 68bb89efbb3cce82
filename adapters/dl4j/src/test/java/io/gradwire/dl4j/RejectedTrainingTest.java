package io.gradwire.dl4j;

import static io.gradwire.dl4j.Dl4jTestModels.nesterovMlp;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.training.Replica;
import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;
import org.deeplearning4j.nn.api.OptimizationAlgorithm;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.transferlearning.TransferLearningHelper;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;

/** Training that cannot keep the ranks' models equal fails, with an error that says why. */
class RejectedTrainingTest {
  private static final String DGC = "dgc:density=0.2";

  @Test
  void aRankThatLoadsOtherWeightsFailsEveryoneSoon() {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network = nesterovMlp();
          try (Replica replica = GradwireDl4j.attach(network, world, DGC)) {
            network.fit(Dl4jTestModels.batch(0, 4));
            if (world.rank() == 1) {
              network.setParams(network.params().mul(1.0001));
            }
            assertThatThrownBy(
                    () ->
                        IntStream.range(0, 16)
                            .forEach(step -> network.fit(Dl4jTestModels.batch(step, 4))))
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("rank 0", "rank 1", "drifted apart");
            assertThatThrownBy(() -> network.fit(Dl4jTestModels.batch(0, 4)))
                .as("it never trains on alone")
                .isInstanceOf(MismatchException.class);
          }
          return null;
        });
  }

  @ParameterizedTest
  @CsvSource({
    "rate, 0.1, 0.25",
    "momentum, 0.9, 0.5",
    "penalty, 0.01, 0.75",
    "activation, tanh, relu"
  })
  void differentConfigurationsFailAtOnce(String what, String usual, String odd) {
    LocalGroup.run(
        2,
        world -> {
          String mine = world.rank() == 1 ? what : "";
          MultiLayerNetwork network =
              Dl4jTestModels.mlp(
                  Dl4jTestModels.config(
                          new Nesterovs(
                              mine.equals("rate") ? 0.25 : 0.1,
                              mine.equals("momentum") ? 0.5 : 0.9))
                      .l2(mine.equals("penalty") ? 0.75 : 0.01)
                      .activation(mine.equals("activation") ? Activation.RELU : Activation.TANH));
          return assertThatThrownBy(() -> GradwireDl4j.attach(network, world, "none"))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll(usual, odd);
        });
  }

  @Test
  void anExceptionOnOneRankStopsTheOthersAtTheirNextStep() {
    List<Throwable> failures =
        LocalGroup.run(
            2,
            world ->
                catchThrowable(
                    () -> {
                      MultiLayerNetwork network = nesterovMlp();
                      try (Replica replica = GradwireDl4j.attach(network, world, DGC)) {
                        for (int step = 0; step < 5; step++) {
                          if (world.rank() == 1 && step == 3) {
                            throw new IOException("a corrupt record");
                          }
                          network.fit(Dl4jTestModels.batch(step, 4));
                        }
                      }
                    }));

    assertThat(failures.get(0))
        .isInstanceOf(MismatchException.class)
        .hasMessageContainingAll("rank 1", "Replica.close");
    assertThat(failures.get(1)).hasMessage("a corrupt record");
  }

  @ParameterizedTest
  @CsvSource({"none", "local"})
  void trainingThatBypassesTheHooksFailsOnClosing(String spec) {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network =
              Dl4jTestModels.multiLayer(
                  Dl4jTestModels.config(new Sgd(0.1))
                      .list(new FrozenLayer(Dl4jTestModels.hidden()), Dl4jTestModels.output()));
          Replica replica = GradwireDl4j.attach(network, world, spec);
          TransferLearningHelper top = new TransferLearningHelper(network);
          top.fitFeaturized(top.featurize(Dl4jTestModels.batch(world.rank(), 4)));
          return assertThatThrownBy(replica::close)
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("changed outside the group's steps");
        });
  }

  @Test
  void swappingInAdamUnderDgcIsRefused() {
    try (Communicator world = Communicator.builder().size(1).build()) {
      MultiLayerNetwork network = nesterovMlp();
      try (Replica replica = GradwireDl4j.attach(network, world, DGC)) {
        ((BaseLayer) network.getLayer(0).getConfig()).setIUpdater(new Adam());
        network.setUpdater(null);
        for (int attempt = 0; attempt < 2; attempt++) {
          assertThatThrownBy(() -> network.fit(Dl4jTestModels.batch(0, 4)))
              .hasMessageContainingAll("Adam", "use topk");
        }
      }
    }
  }

  @Test
  @SuppressWarnings("deprecation")
  void modelsThatCannotTrainThisWayAreRefusedWithTheRemedy() {
    try (Communicator world = Communicator.builder().size(1).build()) {
      assertThatThrownBy(
              () ->
                  GradwireDl4j.attach(
                      Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam())), world, "dgc"))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContainingAll("Adam", "use topk");
      assertThatThrownBy(
              () ->
                  GradwireDl4j.attach(
                      Dl4jTestModels.mlp(
                          Dl4jTestModels.config(new Nesterovs()).biasUpdater(new Sgd())),
                      world,
                      "dgc"))
          .hasMessageContaining("layer0.W and layer0.b have different momenta");
      assertThatThrownBy(
              () ->
                  GradwireDl4j.attach(
                      Dl4jTestModels.mlp(
                          Dl4jTestModels.config(new Sgd())
                              .optimizationAlgo(OptimizationAlgorithm.LBFGS)),
                      world,
                      "none"))
          .hasMessageContaining("use STOCHASTIC_GRADIENT_DESCENT");
      assertThatThrownBy(
              () ->
                  GradwireDl4j.attach(
                      Dl4jTestModels.mlp(
                          Dl4jTestModels.config(new Sgd())
                              .dataType(org.nd4j.linalg.api.buffer.DataType.DOUBLE)),
                      world,
                      "none"))
          .hasMessageContaining("to FLOAT");
      MultiLayerNetwork network = nesterovMlp();
      try (Replica replica = GradwireDl4j.attach(network, world, "none")) {
        assertThatThrownBy(() -> GradwireDl4j.attach(network, world, "none"))
            .hasMessageContaining("attached already");
      }
    }
  }
}
