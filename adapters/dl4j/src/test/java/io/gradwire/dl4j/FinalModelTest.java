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
class FinalModelTest {

  private static final DataSet TEST = Models.batch(-1, 200);

  private static DataSetIterator shard(int rank) {
    return Models.iterator(Models.batches(rank, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16));
  }

  private static OutputLayer.Builder output() {
    return new OutputLayer.Builder().nIn(8).nOut(Models.CLASSES).activation(Activation.SOFTMAX);
  }

  private static double loss(MultiLayerNetwork net) {
    return net.score(TEST.copy());
  }

  @Test
  void anEpochsEndAndClosingKeepWhatLocalUpdatesHaveLearned() {
    double dense = learned("none").get(0);
    assertThat(learned("local")).allSatisfy(loss -> assertThat(loss).isLessThan(1.1 * dense));
  }

  /** Returns the loss after an epoch, and the loss after closing some batches later. */
  private static List<Double> learned(String spec) {
    return LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net = Models.mlp(Models.config(new Adam(0.02)));
              double afterEpoch;
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                net.fit(shard(world.rank()));
                afterEpoch = loss(net);
                Models.batches(7 + world.rank(), 16, 16, 16, 16, 16).forEach(net::fit);
              }
              assertThat(loss(net)).isLessThan(0.9 * afterEpoch);
              return List.of(afterEpoch, loss(net));
            })
        .get(0);
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "diloco:every=3"})
  void constraintsHoldInTheSharedWeights(String spec) {
    List<float[]> weights =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net =
                  Models.stack(
                      Models.config(new Adam(0.05))
                          .list(
                              new DenseLayer.Builder()
                                  .nIn(Models.FEATURES)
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
              return Models.weights(net);
            });
    assertThat(weights).containsOnly(weights.get(0));
  }

  /** As in a GAN, one model trains through a frozen copy of another that trains too. */
  @ParameterizedTest
  @ValueSource(strings = {"local", "diloco:every=3"})
  void weightsThatAreCopiedIntoFrozenLayersStayAndEndAlike(String spec) {
    List<List<float[]>> ends =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork critic = Models.mlp(Models.config(new Adam(0.02)));
              MultiLayerNetwork stack =
                  Models.stack(
                      Models.config(new Adam(0.02))
                          .seed(2)
                          .list(Models.hidden(), new FrozenLayerWithBackprop(output().build())));
              float[] copied = {};
              try (Replica first = GradwireDl4j.attach(critic, world, spec);
                  Replica second = GradwireDl4j.attach(stack, world, spec)) {
                for (DataSet batch : Models.batches(world.rank(), 8, 8, 8, 8, 8, 8, 8)) {
                  critic.fit(batch);
                  stack.getLayer(1).setParams(critic.getLayer(1).params());
                  copied = Models.weights(stack.getLayer(1));
                  stack.fit(batch);
                  assertThat(Models.weights(stack.getLayer(1))).isEqualTo(copied);
                }
              }
              return List.of(copied, Models.weights(stack.getLayer(1)), Models.weights(stack));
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
          MultiLayerNetwork net = Models.mlp(Models.config(new Adam(0.02)));
          try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
            for (int step = 0; step < 45; step++) {
              if (step == 5 && world.rank() == 1) {
                net.params().putScalar(3, Float.NaN);
              }
              net.fit(Models.batch(100L * world.rank() + step, 8));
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
          MultiLayerNetwork net = Models.nesterovMlp();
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
