package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.training.Replica;
import java.time.Duration;
import java.util.List;
import org.deeplearning4j.earlystopping.EarlyStoppingConfiguration;
import org.deeplearning4j.earlystopping.saver.InMemoryModelSaver;
import org.deeplearning4j.earlystopping.scorecalc.DataSetLossCalculator;
import org.deeplearning4j.earlystopping.termination.MaxEpochsTerminationCondition;
import org.deeplearning4j.earlystopping.trainer.EarlyStoppingTrainer;
import org.deeplearning4j.nn.conf.constraint.NonNegativeConstraint;
import org.deeplearning4j.nn.conf.constraint.UnitNormConstraint;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayerWithBackprop;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;
import org.nd4j.linalg.learning.config.Adam;

/** Checks the model that a DL4J user has when training ends. */
class Dl4jFinalModelTest {

  private static final DataSet TEST = Dl4jTestModels.batch(-1, 200);

  private static DataSetIterator shard(int rank) {
    return Dl4jTestModels.iterator(
        Dl4jTestModels.batches(rank, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16));
  }

  private static OutputLayer.Builder output() {
    return new OutputLayer.Builder()
        .nIn(8)
        .nOut(Dl4jTestModels.CLASSES)
        .activation(Activation.SOFTMAX);
  }

  private static double loss(MultiLayerNetwork net) {
    return net.score(TEST.copy());
  }

  @Test
  void anEpochsEndAndClosingKeepWhatLocalUpdatesHaveLearned() {
    double dense = lossesAfterTraining("none").get(0);
    assertThat(lossesAfterTraining("local"))
        .allSatisfy(loss -> assertThat(loss).isLessThan(1.1 * dense));
  }

  /** Returns the loss after an epoch, and the loss after closing some batches later. */
  private static List<Double> lossesAfterTraining(String spec) {
    return LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.02)));
              double afterEpoch;
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                net.fit(shard(world.rank()));
                afterEpoch = loss(net);
                Dl4jTestModels.batches(7 + world.rank(), 16, 16, 16, 16, 16).forEach(net::fit);
              }
              assertThat(loss(net)).isLessThan(0.9 * afterEpoch);
              return List.of(afterEpoch, loss(net));
            })
        .get(0);
  }

  /** Under these specs the mean leaves some weights below zero, so the constraint has to act. */
  @ParameterizedTest
  @ValueSource(strings = {"local:density=0.002,keep=1,lead=0,rate=1.4", "diloco:every=3"})
  void constraintsHoldInTheSharedWeights(String spec) {
    List<float[]> weights =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net =
                  Dl4jTestModels.multiLayer(
                      Dl4jTestModels.config(new Adam(0.05))
                          .list(
                              new DenseLayer.Builder()
                                  .nIn(Dl4jTestModels.FEATURES)
                                  .nOut(8)
                                  .constrainWeights(new NonNegativeConstraint())
                                  .build(),
                              output().constrainWeights(new UnitNormConstraint(0)).build()));
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                net.fit(shard(world.rank()), 2);
              }
              assertThat(net.getParam("0_W").minNumber().floatValue()).isZero();
              for (float norm : net.getParam("1_W").norm2(0).toFloatVector()) {
                assertThat(norm).isCloseTo(1, within(1e-5f));
              }
              return Dl4jTestModels.weights(net);
            });
    assertThat(weights).containsOnly(weights.get(0));
  }

  /** As in a GAN, one model trains through a frozen copy of another that trains too. */
  @ParameterizedTest
  @ValueSource(strings = {"local", "diloco:every=3"})
  void weightsThatAreCopiedIntoFrozenLayersStayAndEndEqual(String spec) {
    List<List<float[]>> ends =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork critic = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.02)));
              MultiLayerNetwork stack =
                  Dl4jTestModels.multiLayer(
                      Dl4jTestModels.config(new Adam(0.02))
                          .seed(2)
                          .list(
                              Dl4jTestModels.hidden(),
                              new FrozenLayerWithBackprop(output().build())));
              float[] copied = {};
              try (Replica first = GradwireDl4j.attach(critic, world, spec);
                  Replica second = GradwireDl4j.attach(stack, world, spec)) {
                for (DataSet batch : Dl4jTestModels.batches(world.rank(), 8, 8, 8, 8, 8, 8, 8)) {
                  critic.fit(batch);
                  stack.getLayer(1).setParams(critic.getLayer(1).params());
                  copied = Dl4jTestModels.weights(stack.getLayer(1));
                  stack.fit(batch);
                  assertThat(Dl4jTestModels.weights(stack.getLayer(1))).isEqualTo(copied);
                }
              }
              return List.of(
                  copied, Dl4jTestModels.weights(stack.getLayer(1)), Dl4jTestModels.weights(stack));
            });
    assertThat(ends.get(1).get(1)).as("the leader's last copy").isEqualTo(ends.get(0).get(0));
    assertThat(ends.get(1).get(2)).isEqualTo(ends.get(0).get(2));
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "local:every=4"})
  void aNaNInOneWorkersWeightsCostsItOneBatch(String spec) {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.02)));
          try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
            for (int step = 0; step < 45; step++) {
              if (step == 5 && world.rank() == 1) {
                net.params().putScalar(3, Float.NaN);
              }
              net.fit(Dl4jTestModels.batch(100L * world.rank() + step, 8));
            }
            assertThat(replica.lastRound().orElseThrow().contributors()).containsExactly(0, 1);
          }
          return assertThat(loss(net)).isLessThan(0.5);
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local"})
  void aLostGroupThatEarlyStoppingSwallowsIsThrownByClosing(String spec) {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = Dl4jTestModels.nesterovMlp();
          Replica replica = GradwireDl4j.attach(net, world, spec);
          if (world.rank() == 1) {
            net.fit(shard(1));
            return world.leave(Duration.ofSeconds(10));
          }
          new EarlyStoppingTrainer(
                  new EarlyStoppingConfiguration.Builder<MultiLayerNetwork>()
                      .epochTerminationConditions(new MaxEpochsTerminationCondition(3))
                      .scoreCalculator(new DataSetLossCalculator(shard(9), true))
                      .modelSaver(new InMemoryModelSaver<>())
                      .build(),
                  net,
                  shard(0))
              .fit();
          return assertThatThrownBy(replica::close)
              .isInstanceOf(GroupLostException.class)
              .hasMessageContainingAll("EarlyStoppingTrainer", "rank 1");
        });
  }
}
