package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CyclicBarrier;
import java.util.function.Supplier;
import org.deeplearning4j.nn.conf.constraint.MaxNormConstraint;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.GradientUpdater;
import org.nd4j.linalg.learning.SgdUpdater;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Sgd;

/**
 * Tests what is specific to a sharded replica. {@link MatchesOneWorkerTest} checks that it trains
 * as one worker would.
 */
class Dl4jShardingTest {
  static final ReplicaOptions LOSSLESS =
      ReplicaOptions.ofSharded(Compression.parse("none"), Compression.parse("none"));

  private static MultiLayerNetwork adam() {
    return Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.01)));
  }

  @Test
  void aWorkerHoldsItsShareOfAdamsStateAndTheModelNone(@TempDir Path folder) {
    LocalGroup.run(
        4,
        world -> {
          MultiLayerNetwork net =
              Dl4jTestModels.multiLayer(
                  Dl4jTestModels.config(new Adam(0.01))
                      .list(
                          new DenseLayer.Builder().nIn(Dl4jTestModels.FEATURES).nOut(2000).build(),
                          new DenseLayer.Builder().nIn(2000).nOut(8).build(),
                          Dl4jTestModels.output()));
          try (Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded())) {
            net.fit(Dl4jTestModels.batch(world.rank(), 8));
            net.clear();
            net.fit(Dl4jTestModels.batch(world.rank(), 8));
            assertThat(replica.step()).isEqualTo(2);
            assertThat(net.getUpdater().getStateViewArray()).isNull();
            replica.save(folder);
          }
          assertThat(net.getUpdater(false)).isNull();
          assertThat(folder.toFile().listFiles((in, name) -> name.endsWith(".checkpoint")))
              .hasSize(4)
              .allSatisfy(
                  file ->
                      assertThat((double) file.length())
                          .isCloseTo(3.0 * Float.BYTES * net.numParams() / 4, within(2000.0)));
          return 0;
        });
  }

  /** An Adam that counts the state elements that are allocated for it. */
  private static final class CountingAdam extends Adam {
    private final transient List<Long> given;

    CountingAdam(List<Long> given) {
      this.given = given;
    }

    @Override
    public GradientUpdater<?> instantiate(INDArray state, boolean initialize) {
      given.add(state.length());
      return super.instantiate(state, initialize);
    }

    @Override
    public Adam clone() {
      return this;
    }
  }

  @Test
  void theWholeStateIsNotAllocatedEvenForAMoment() {
    LocalGroup.run(
        2,
        world -> {
          List<Long> given = new ArrayList<>();
          MultiLayerNetwork net =
              Dl4jTestModels.mlp(Dl4jTestModels.config(new CountingAdam(given)));
          try (Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded())) {
            net.fit(Dl4jTestModels.batch(world.rank(), 8));
          }
          // Two state elements for each weight in half of the largest array.
          return assertThat(Collections.max(given)).isEqualTo(2 * Dl4jTestModels.FEATURES * 8 / 2);
        });
  }

  @Test
  void stepsComputeWithRoundedWeightsAndASyncOrClosingGivesTheExactOnes() {
    List<float[]> weights =
        LocalGroup.run(
            List.of("a", "a", "b"),
            Map.of(),
            world -> {
              MultiLayerNetwork net = adam();
              MultiLayerNetwork closed = adam();
              try (Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded())) {
                net.fit(Dl4jTestModels.batch(world.rank(), 8));
                float[] rounded = Dl4jTestModels.weights(net);
                replica.sync();
                assertThat(Dl4jTestModels.weights(net))
                    .isNotEqualTo(rounded)
                    .containsExactly(rounded, within(0.01f));
              }
              try (Replica replica =
                  GradwireDl4j.attach(closed, world, ReplicaOptions.ofSharded())) {
                closed.fit(Dl4jTestModels.batch(world.rank(), 8));
              }
              float[] exact = Dl4jTestModels.weights(net);
              assertThat(Dl4jTestModels.weights(closed)).isEqualTo(exact);
              net.fit(Dl4jTestModels.batch(9, 8));
              assertThat(Dl4jTestModels.weights(net)).isNotEqualTo(exact);
              assertThat(net.getUpdater().getStateViewArray().length())
                  .isEqualTo(2 * net.numParams());
              return exact;
            });
    assertThat(weights).allSatisfy(theirs -> assertThat(theirs).isEqualTo(weights.get(0)));
  }

  private static MultiLayerNetwork mixed() {
    return Dl4jTestModels.multiLayer(
        Dl4jTestModels.config(new Adam(0.01))
            .list(
                new FrozenLayer(Dl4jTestModels.hidden()),
                new BatchNormalization.Builder().nIn(8).nOut(8).build(),
                Dl4jTestModels.output()));
  }

  /**
   * Trains with complications: only the leader has trained before, rank 1 gets a NaN, and a rate
   * changes.
   */
  private static float[] trainWithComplications(ReplicaOptions options) {
    return LocalGroup.run(
            3,
            world -> {
              MultiLayerNetwork net = mixed();
              if (world.rank() == 0) {
                net.fit(Dl4jTestModels.batch(77, 8));
              }
              try (Replica replica = GradwireDl4j.attach(net, world, options)) {
                for (int step = 0; step < 4; step++) {
                  DataSet batch = Dl4jTestModels.batch(10L * step + world.rank(), 4 + world.rank());
                  boolean spoilt = step == 2 || (step == 1 && world.rank() == 1);
                  if (spoilt) {
                    batch.getFeatures().putScalar(0, Float.NaN);
                  }
                  net.fit(batch);
                  assertThat(replica.lastRound().orElseThrow().leftOut().containsKey(world.rank()))
                      .isEqualTo(spoilt);
                  ((BaseLayer) net.getLayer(2).conf().getLayer())
                      .getIUpdater()
                      .setLrAndSchedule(0.02, null);
                  if (options.shardedWeights().isEmpty()) {
                    net.setLearningRate(2, 0.02);
                  }
                }
              }
              return Dl4jTestModels.weights(net);
            })
        .get(2);
  }

  @Test
  void statisticsFrozenLayersNanAndEarlierStateAreTreatedAsWithoutSharding() {
    assertThat(trainWithComplications(LOSSLESS))
        .containsExactly(trainWithComplications(ReplicaOptions.of("none")), within(1e-5f));
    int frozen = (Dl4jTestModels.FEATURES + 1) * 8;
    assertThat(trainWithComplications(ReplicaOptions.ofSharded()))
        .startsWith(Arrays.copyOf(Dl4jTestModels.weights(mixed()), frozen));
  }

  /** An updater that steps by the gradient's direction only, and so is not element-wise. */
  private static final class NormalizingSgd extends Sgd {
    @Override
    public GradientUpdater<?> instantiate(INDArray state, boolean initialize) {
      return new SgdUpdater(this) {
        @Override
        public void applyUpdater(INDArray gradient, int iteration, int epoch) {
          gradient.divi(gradient.norm2Number());
        }
      };
    }

    @Override
    public Sgd clone() {
      return this;
    }
  }

  @Test
  void whatCannotWorkShardedIsRefused() {
    LocalGroup.run(
        1,
        world -> {
          Map.of(
                  "constraints",
                      Dl4jTestModels.config(new Adam())
                          .constrainWeights(new MaxNormConstraint(1, 0)),
                  "not element-wise", Dl4jTestModels.config(new NormalizingSgd()),
                  "HALF",
                      Dl4jTestModels.config(new Adam())
                          .dataType(org.nd4j.linalg.api.buffer.DataType.HALF))
              .forEach(
                  (words, config) ->
                      assertThatThrownBy(
                              () ->
                                  GradwireDl4j.attach(
                                      Dl4jTestModels.mlp(config),
                                      world,
                                      ReplicaOptions.ofSharded()))
                          .hasMessageContainingAll("cannot be sharded", words));
          MultiLayerNetwork net = adam();
          assertThatThrownBy(
                  () ->
                      GradwireDl4j.attach(
                          net,
                          world,
                          ReplicaOptions.ofSharded(
                              Compression.parse("int8"), Compression.parse("dgc"))))
              .hasMessageContaining("needs a reducer");
          try (Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded())) {
            assertThatThrownBy(() -> net.setLearningRate(0.5))
                .hasMessageContaining("use a schedule");
            net.fit(Dl4jTestModels.batch(0, 8));
            assertThat(net.getUpdater().getStateViewArray()).isNull();
            net.params().muli(2);
            return assertThatThrownBy(() -> net.fit(Dl4jTestModels.batch(0, 8)))
                .hasMessageContaining("changed while sharded");
          }
        });
  }

  @Test
  void aLostWorkerIsAnErrorThatLeavesTheLastStepsWeights() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      CyclicBarrier stepped = new CyclicBarrier(3);
      group.run(
          world -> {
            MultiLayerNetwork net = adam();
            Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded());
            net.fit(Dl4jTestModels.batch(world.rank(), 8));
            float[] last = Dl4jTestModels.weights(net);
            stepped.await();
            if (world.rank() == 2) {
              group.kill(world);
              return 0;
            }

            assertThatThrownBy(
                    world.rank() == 0 ? replica::sync : () -> net.fit(Dl4jTestModels.batch(9, 8)))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("without ranks [2]", "resume from a checkpoint");
            replica.close();
            assertThat(Dl4jTestModels.weights(net)).isEqualTo(last);
            return 0;
          });
    }
  }

  /** The last layer's tiny weights make all earlier gradients tiny beside its own. */
  @Test
  void aSmallParameterIsRoundedByItsOwnScaleAndNotItsNeighbours() {
    Supplier<MultiLayerNetwork> model =
        () -> {
          MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(1)));
          net.getOutputLayer().getParam("W").muli(1e-3);
          return net;
        };
    DataSet batch = Dl4jTestModels.batch(1, 8);
    MultiLayerNetwork alone = model.get();
    INDArray first = alone.getParam("0_W").dup();
    alone.fit(batch);
    INDArray change = alone.getParam("0_W").sub(first);
    List<MultiLayerNetwork> nets = List.of(model.get(), model.get());
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = nets.get(world.rank());
          try (Replica replica = GradwireDl4j.attach(net, world, ReplicaOptions.ofSharded())) {
            net.fit(Dl4jTestModels.batch(1, 8));
          }
          return assertThat(net.getParam("0_W").distance2(alone.getParam("0_W")))
              .isLessThan(0.3 * change.norm2Number().doubleValue());
        });
  }
}
