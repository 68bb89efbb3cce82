package io.gradwire.dl4j;

import static io.gradwire.dl4j.Dl4jTestModels.nesterovMlp;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import org.deeplearning4j.earlystopping.EarlyStoppingConfiguration;
import org.deeplearning4j.earlystopping.EarlyStoppingResult;
import org.deeplearning4j.earlystopping.saver.InMemoryModelSaver;
import org.deeplearning4j.earlystopping.scorecalc.DataSetLossCalculator;
import org.deeplearning4j.earlystopping.termination.MaxEpochsTerminationCondition;
import org.deeplearning4j.earlystopping.termination.ScoreImprovementEpochTerminationCondition;
import org.deeplearning4j.earlystopping.trainer.EarlyStoppingTrainer;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.constraint.MaxNormConstraint;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayerWithBackprop;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.MultiLayerUpdater;
import org.deeplearning4j.optimize.listeners.CollectScoresListener;
import org.deeplearning4j.util.ModelSerializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nesterovs;

/**
 * Covers the ways in which DL4J or its user could make the ranks' models diverge, and checks that
 * they stay equal.
 */
@Tag("slow")
class DivergenceGuardsTest {
  private static final String DGC = "dgc:density=0.2";

  private static float[] assertAllEqual(List<float[]> weights) {
    assertThat(weights).allSatisfy(theirs -> assertThat(theirs).isEqualTo(weights.get(0)));
    return weights.get(0);
  }

  /** Rank r has 2 + 3r batches, the last of them short. */
  private static List<DataSet> shard(Communicator world) {
    int[] sizes = new int[2 + 3 * world.rank()];
    Arrays.fill(sizes, 16);
    sizes[sizes.length - 1] = 3;
    return Dl4jTestModels.batches(world.rank(), sizes);
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", DGC})
  void earlyStoppingOnUnevenShardsStopsAllRanksAtTheSameEpoch(String spec) {
    List<EarlyStoppingResult<MultiLayerNetwork>> results =
        LocalGroup.run(
            3,
            world -> {
              MultiLayerNetwork network = nesterovMlp();
              EarlyStoppingConfiguration<MultiLayerNetwork> stopping =
                  new EarlyStoppingConfiguration.Builder<MultiLayerNetwork>()
                      .epochTerminationConditions(
                          new ScoreImprovementEpochTerminationCondition(2, 0.02),
                          new MaxEpochsTerminationCondition(100))
                      .scoreCalculator(
                          new DataSetLossCalculator(
                              Dl4jTestModels.iterator(Dl4jTestModels.batches(9, 200)), true))
                      .modelSaver(new InMemoryModelSaver<>())
                      .build();
              try (Replica replica = GradwireDl4j.attach(network, world, spec)) {
                EarlyStoppingResult<MultiLayerNetwork> result =
                    new EarlyStoppingTrainer(
                            stopping, network, Dl4jTestModels.iterator(shard(world)))
                        .fit();
                assertThat(replica.epoch()).isEqualTo(result.getTotalEpochs()).isBetween(4L, 99L);
                assertThat(replica.step()).isEqualTo(8 * replica.epoch());
                return result;
              }
            });

    assertThat(results)
        .allSatisfy(
            result ->
                assertThat(result.getScoreVsEpoch()).isEqualTo(results.get(0).getScoreVsEpoch()));
    assertThat(results.get(0).getTerminationDetails()).contains("ScoreImprovement");
    assertThat(results.get(0).getBestModelScore()).isLessThan(0.4);
    assertAllEqual(
        results.stream().map(result -> Dl4jTestModels.weights(result.getBestModel())).toList());
  }

  @Test
  void allStartFromTheLeadersWeightsAndStateWhichAreSentOnlyIfTheyDiffer() {
    MultiLayerNetwork leader = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.01)));
    leader.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(0, 4, 4)));
    List<MultiLayerNetwork> networks =
        List.of(leader.clone(), Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.01)).seed(2)));
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network = networks.get(world.rank());
          try (Replica replica = GradwireDl4j.attach(network, world, "none")) {
            assertThat(List.of(replica.step(), replica.epoch())).containsExactly(2L, 1L);
          }
          long roundsWithWeights =
              world.allReduce(Tensor.wrap(new float[0]), ReduceOp.SUM).number();
          GradwireDl4j.attach(network, world, "none").close();
          assertThat(roundsWithWeights).isEqualTo(3);
          assertThat(world.allReduce(Tensor.wrap(new float[0]), ReduceOp.SUM).number())
              .as("only the hashes")
              .isEqualTo(5);
          return null;
        });
    assertThat(Dl4jTestModels.weights(networks.get(1))).isEqualTo(Dl4jTestModels.weights(leader));
    assertThat(networks.get(1).getUpdater().getStateViewArray())
        .isEqualTo(leader.getUpdater().getStateViewArray());
  }

  @ParameterizedTest
  @CsvSource({"none, false", "none, true", "dgc:density=0.2, false", "dgc:density=0.2, true"})
  void callsThatDropHooksOnOneRankChangeNothing(String spec, boolean graph) {
    BiFunction<Communicator, Boolean, float[]> train =
        (world, meddle) -> {
          Model model =
              graph
                  ? Dl4jTestModels.graph(Dl4jTestModels.config(new Nesterovs(0.1, 0.9)))
                  : nesterovMlp();
          CollectScoresListener theirs = new CollectScoresListener(1);
          try (Replica replica = GradwireDl4j.attach(model, world, spec)) {
            for (int step = 0; step < 4; step++) {
              DataSet batch = Dl4jTestModels.batch(10L * step + world.rank(), 8);
              if (meddle && step > 0) {
                model.setListeners(theirs);
              }
              if (model instanceof MultiLayerNetwork network) {
                if (meddle && step == 2) {
                  network.setLearningRate(0.1);
                }
                network.fit(batch);
              } else if (model instanceof ComputationGraph network) {
                if (meddle && step == 2) {
                  network.setLearningRate(0.1);
                }
                network.fit(batch);
              }
              if (meddle && step >= 2) {
                model.clear();
              }
            }
            assertThat(replica.step()).isEqualTo(4);
          }
          assertThat(theirs.getListIteration().size()).isEqualTo(meddle ? 3 : 0);
          return Dl4jTestModels.weights(model);
        };

    float[] undisturbed = assertAllEqual(LocalGroup.run(2, world -> train.apply(world, false)));
    assertThat(assertAllEqual(LocalGroup.run(2, world -> train.apply(world, world.rank() == 1))))
        .isEqualTo(undisturbed);
  }

  @Test
  void aNewLearningRateTakesEffectUnderDgc() {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network = nesterovMlp();
          try (Replica replica = GradwireDl4j.attach(network, world, DGC)) {
            assertThat(replica.compression().options())
                .containsEntry("momentum", "0.9")
                .containsEntry("nesterov", "true");
            network.fit(Dl4jTestModels.iterator(shard(world)));
            float[] before = Dl4jTestModels.weights(network);
            network.setLearningRate(0.0);
            network.fit(Dl4jTestModels.iterator(shard(world)));
            assertThat(Dl4jTestModels.weights(network)).isEqualTo(before);
          }
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", DGC})
  void batchNormStatisticsAreThePlainMeanOfTheRanks(String spec) {
    Supplier<MultiLayerNetwork> models =
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Nesterovs(0, 0.9))
                    .list(
                        Dl4jTestModels.hidden(),
                        new BatchNormalization.Builder().nIn(8).nOut(8).build(),
                        Dl4jTestModels.output()));
    IntFunction<List<DataSet>> shards =
        rank -> Dl4jTestModels.batches(rank, 4 + 20 * rank, 4 + 20 * rank, 4 + 20 * rank);
    INDArray expected = Nd4j.zeros(8);
    for (int rank = 0; rank < 2; rank++) {
      MultiLayerNetwork alone = models.get();
      alone.fit(Dl4jTestModels.iterator(shards.apply(rank)));
      expected.addi(alone.getParam("1_mean").reshape(8).div(2));
    }

    List<float[]> means =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork network = models.get();
              try (Replica replica = GradwireDl4j.attach(network, world, spec)) {
                network.fit(Dl4jTestModels.iterator(shards.apply(world.rank())));
              }
              return network.getParam("1_mean").toFloatVector();
            });

    assertThat(expected.amaxNumber().doubleValue()).isGreaterThan(0.01);
    assertThat(assertAllEqual(means)).containsExactly(expected.toFloatVector(), within(1e-6f));
  }

  @ParameterizedTest
  @CsvSource({"none, false", "none, true", "dgc:density=0.2, false", "dgc:density=0.2, true"})
  void frozenLayersDoNotChange(String spec, boolean withBackprop) {
    LocalGroup.run(
        2,
        world -> {
          Layer frozen =
              withBackprop
                  ? new FrozenLayerWithBackprop(Dl4jTestModels.hidden())
                  : new FrozenLayer(Dl4jTestModels.hidden());
          MultiLayerNetwork network =
              Dl4jTestModels.multiLayer(
                  Dl4jTestModels.config(new Nesterovs(0.1, 0.9))
                      .l2(0.1)
                      .list(frozen, Dl4jTestModels.output()));
          float[] before = Dl4jTestModels.weights(network);
          try (Replica replica = GradwireDl4j.attach(network, world, spec)) {
            network.fit(Dl4jTestModels.iterator(shard(world)));
          }
          assertThat(Arrays.mismatch(Dl4jTestModels.weights(network), before))
              .isGreaterThanOrEqualTo((Dl4jTestModels.FEATURES + 1) * 8);
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 3})
  void constraintsAndHandWrittenLoopsKeepUnevenRanksEqual(int batchesPerRound) {
    assertAllEqual(
        LocalGroup.run(
            3,
            world -> {
              MultiLayerNetwork network =
                  Dl4jTestModels.mlp(
                      Dl4jTestModels.config(new Nesterovs(0.1, 0.9))
                          .l2(0.01)
                          .constrainWeights(new MaxNormConstraint(0.5, 1)));
              try (Replica replica =
                  GradwireDl4j.attach(
                      network, world, ReplicaOptions.of(DGC).batchesPerRound(batchesPerRound))) {
                for (int pass = 0; pass < 8; pass++) {
                  shard(world).forEach(network::fit);
                  replica.sync();
                }
              }
              assertThat(network.getIterationCount()).isEqualTo(batchesPerRound == 1 ? 64 : 24);
              return Dl4jTestModels.weights(network);
            }));
  }

  @Test
  void aBatchWithNaNIsLeftOutAndAStepOfOnlySuchBatchesChangesNothing() {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network =
              Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.1)).weightDecay(0.1));
          DataSet poisoned = Dl4jTestModels.batch(0, 4);
          poisoned.getFeatures().assign(Float.NaN);
          try (Replica replica = GradwireDl4j.attach(network, world, "topk:density=0.5")) {
            network.fit(world.rank() == 0 ? poisoned : Dl4jTestModels.batch(1, 4));
            assertThat(replica.lastRound().orElseThrow().contributors()).containsExactly(1);
            float[] before = Dl4jTestModels.weights(network);
            network.fit(poisoned);
            assertThat(Dl4jTestModels.weights(network)).isEqualTo(before).doesNotContain(Float.NaN);
          }
          return null;
        });
  }

  @Test
  void theModelKeepsItsOwnConfigurationAndTrainsAloneAfterwards() {
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork network = nesterovMlp();
          CollectScoresListener theirs = new CollectScoresListener(1);
          network.setListeners(theirs);
          ByteArrayOutputStream saved = new ByteArrayOutputStream();
          try (Replica replica = GradwireDl4j.attach(network, world, DGC)) {
            network.fit(Dl4jTestModels.iterator(shard(world)));
            ModelSerializer.writeModel(network, saved, true);
          }
          MultiLayerNetwork restored =
              ModelSerializer.restoreMultiLayerNetwork(
                  new ByteArrayInputStream(saved.toByteArray()));
          assertThat(restored.getLayer(0).getConfig().getUpdaterByParam("W"))
              .isEqualTo(new Nesterovs(0.1, 0.9));
          assertThat(network.getListeners()).containsExactly(theirs);
          assertThat(network.getUpdater()).isExactlyInstanceOf(MultiLayerUpdater.class);
          world.close();
          shard(world).forEach(network::fit);
          shard(world).forEach(restored::fit);
          assertThat(Dl4jTestModels.weights(network)).isEqualTo(Dl4jTestModels.weights(restored));
          return null;
        });
  }
}
