package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.BackpropType;
import org.deeplearning4j.nn.conf.GradientNormalization;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.LSTM;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.RnnOutputLayer;
import org.deeplearning4j.nn.conf.layers.SubsamplingLayer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.solvers.BaseOptimizer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.adapter.MultiDataSetIteratorAdapter;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.AMSGrad;
import org.nd4j.linalg.learning.config.AdaDelta;
import org.nd4j.linalg.learning.config.AdaGrad;
import org.nd4j.linalg.learning.config.AdaMax;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nadam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.RmsProp;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/**
 * A group must get the same weights as plain DL4J does on the concatenated batches, up to rounding.
 */
class MatchesOneWorkerTest {
  private static final String LOSSLESS_DGC = "dgc:density=1,bits=32,masking=false";

  private static final Supplier<List<List<DataSet>>> EVEN =
      () -> List.of(Dl4jTestModels.batches(0, 8, 8, 8, 8), Dl4jTestModels.batches(1, 8, 8, 8, 8));
  private static final Supplier<List<List<DataSet>>> UNEVEN =
      () ->
          List.of(
              Dl4jTestModels.batches(0, 8, 3), Dl4jTestModels.batches(1, 5, 8, 8, 8, 1), List.of());

  private static void fit(Model model, List<DataSet> batches) {
    for (int epoch = 0; epoch < 3; epoch++) {
      if (model instanceof ComputationGraph graph) {
        graph.fit(new MultiDataSetIteratorAdapter(Dl4jTestModels.iterator(batches)));
      } else {
        ((MultiLayerNetwork) model).fit(Dl4jTestModels.iterator(batches));
      }
    }
  }

  private static void assertMatches(
      Supplier<Model> models, ReplicaOptions options, Supplier<List<List<DataSet>>> shards) {
    Model alone = models.get();
    float[] start = Dl4jTestModels.weights(alone);
    fit(alone, Dl4jTestModels.merged(shards.get(), options.batchesPerRound()));

    List<float[]> weights =
        LocalGroup.run(
            shards.get().size(),
            world -> {
              Model model = models.get();
              try (Replica replica = GradwireDl4j.attach(model, world, options)) {
                fit(model, shards.get().get(world.rank()));
                assertThat(replica.epoch()).isEqualTo(3);
                assertThat(replica.step()).isEqualTo(BaseOptimizer.getIterationCount(alone));
              }
              return Dl4jTestModels.weights(model);
            });

    assertThat(Dl4jTestModels.weights(alone)).isNotEqualTo(start);
    assertThat(weights.get(0)).containsExactly(Dl4jTestModels.weights(alone), within(1e-5f));
    assertThat(weights).allSatisfy(theirs -> assertThat(theirs).isEqualTo(weights.get(0)));
  }

  @Test
  void onTheDoubledBatch() {
    assertMatches(
        () -> Dl4jTestModels.mlp(Dl4jTestModels.config(new Nesterovs(0.1, 0.9))),
        ReplicaOptions.of("none"),
        EVEN);
  }

  @ParameterizedTest
  @CsvSource({"ITERATION, 1", "EPOCH, 1", "ITERATION, 2", "ITERATION, 3"})
  void onUnevenShardsUnderAdamWithAScheduleClippingAndPenalties(
      ScheduleType type, int batchesPerRound) {
    assertMatches(
        () ->
            Dl4jTestModels.mlp(
                Dl4jTestModels.config(new Adam(new StepSchedule(type, 0.01, 0.5, 2)))
                    .l1(0.001)
                    .weightDecay(0.1)
                    .gradientNormalization(GradientNormalization.ClipL2PerParamType)
                    .gradientNormalizationThreshold(0.3)),
        ReplicaOptions.of("none").batchesPerRound(batchesPerRound),
        UNEVEN);
  }

  @Test
  void asAComputationGraphOnMultiDataSets() {
    assertMatches(
        () ->
            Dl4jTestModels.graph(
                Dl4jTestModels.config(new Adam(0.01))
                    .l2(0.01)
                    .gradientNormalization(GradientNormalization.RenormalizeL2PerLayer)),
        ReplicaOptions.of("topk:density=1"),
        UNEVEN);
  }

  @ParameterizedTest
  @EnumSource(GradientNormalization.class)
  void shardedUnderAdamWithAScheduleNormalizationAndPenalties(GradientNormalization normalization) {
    boolean odd = normalization.ordinal() % 2 == 1;
    Function<NeuralNetConfiguration.Builder, Model> kind =
        odd ? Dl4jTestModels::graph : Dl4jTestModels::mlp;
    assertMatches(
        () ->
            kind.apply(
                Dl4jTestModels.config(new Adam(new StepSchedule(ScheduleType.EPOCH, 0.01, 0.5, 2)))
                    .l1(0.001)
                    .weightDecay(0.1)
                    .gradientNormalization(normalization)
                    .gradientNormalizationThreshold(0.1)),
        Dl4jShardingTest.LOSSLESS.batchesPerRound(odd ? 2 : 1),
        UNEVEN);
  }

  /** A bias of three elements gives each of the three workers a shard of one element. */
  @Test
  void shardedWithAnotherUpdaterForEachParameter() {
    assertMatches(
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Sgd(0.1))
                    .miniBatch(false)
                    .l2(0.01)
                    .list(
                        new DenseLayer.Builder()
                            .nIn(Dl4jTestModels.FEATURES)
                            .nOut(2)
                            .updater(new RmsProp(0.01))
                            .biasUpdater(new AdaGrad(0.01))
                            .build(),
                        new DenseLayer.Builder()
                            .nIn(2)
                            .nOut(3)
                            .updater(new AdaDelta())
                            .biasUpdater(new AMSGrad(0.01))
                            .build(),
                        new DenseLayer.Builder()
                            .nIn(3)
                            .nOut(3)
                            .updater(new Nadam(0.01))
                            .biasUpdater(new Nesterovs(0.01))
                            .build(),
                        new OutputLayer.Builder()
                            .nIn(3)
                            .nOut(Dl4jTestModels.CLASSES)
                            .activation(Activation.SOFTMAX)
                            .biasUpdater(new AdaMax(0.01))
                            .build())),
        Dl4jShardingTest.LOSSLESS,
        UNEVEN);
  }

  @Test
  void inEachOfTwoSubgroups() {
    Supplier<Model> models = () -> Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
    List<Supplier<List<List<DataSet>>>> shards = List.of(EVEN, () -> UNEVEN.get().subList(0, 2));
    LocalGroup.run(
        4,
        world -> {
          int half = world.rank() % 2;
          Communicator group = world.group("half" + half, List.of(half + 2, half));
          Model model = models.get();
          try (Replica replica = GradwireDl4j.attach(model, group, "none")) {
            fit(model, shards.get(half).get().get(group.rank()));
            assertThat(replica.epoch()).isEqualTo(3);
          }
          Model alone = models.get();
          fit(alone, Dl4jTestModels.merged(shards.get(half).get(), 1));
          assertThat(Dl4jTestModels.weights(model))
              .containsExactly(Dl4jTestModels.weights(alone), within(1e-5f));
          return null;
        });
  }

  @Test
  void withoutMinibatchDivision() {
    assertMatches(
        () -> Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.01)).miniBatch(false)),
        ReplicaOptions.of("none"),
        UNEVEN);
  }

  @Test
  void whenDgcTakesOverTheMomentum() {
    assertMatches(
        () ->
            Dl4jTestModels.mlp(
                Dl4jTestModels.config(new Nesterovs(0.1, 0.8))
                    .biasUpdater(new Nesterovs(0.02, 0.8))
                    .l2(0.01)),
        ReplicaOptions.of(LOSSLESS_DGC),
        EVEN);
    assertMatches(
        () -> Dl4jTestModels.graph(Dl4jTestModels.config(new Nesterovs(0.1, 0.9)).weightDecay(0.1)),
        ReplicaOptions.of(LOSSLESS_DGC).batchesPerRound(2),
        EVEN);
  }

  @Test
  void whenDgcFollowsARateScheduleOfPlainSgd() {
    assertMatches(
        () ->
            Dl4jTestModels.mlp(
                Dl4jTestModels.config(
                    new Sgd(new StepSchedule(ScheduleType.ITERATION, 0.3, 0.5, 2)))),
        ReplicaOptions.of(LOSSLESS_DGC),
        UNEVEN);
  }

  private static Supplier<List<List<DataSet>>> reshaped(Function<DataSet, DataSet> change) {
    return () -> UNEVEN.get().stream().map(shard -> shard.stream().map(change).toList()).toList();
  }

  @Test
  void asAConvolutionalNetwork() {
    assertMatches(
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Nesterovs(0.05, 0.9))
                    .list(
                        new ConvolutionLayer.Builder(2, 2).nOut(4).build(),
                        new SubsamplingLayer.Builder(SubsamplingLayer.PoolingType.AVG)
                            .kernelSize(1, 2)
                            .build(),
                        new OutputLayer.Builder()
                            .nOut(Dl4jTestModels.CLASSES)
                            .activation(Activation.SOFTMAX)
                            .build())
                    .setInputType(InputType.convolutionalFlat(2, 3, 1))),
        ReplicaOptions.of("none"),
        UNEVEN);
  }

  @Test
  void withTruncatedBackpropagationThroughTime() {
    assertMatches(
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Nesterovs(0.02, 0.9))
                    .list(
                        new LSTM.Builder().nIn(1).nOut(4).build(),
                        new RnnOutputLayer.Builder()
                            .nIn(4)
                            .nOut(Dl4jTestModels.CLASSES)
                            .activation(Activation.SOFTMAX)
                            .build())
                    .backpropType(BackpropType.TruncatedBPTT)
                    .tBPTTLength(2)),
        ReplicaOptions.of("none"),
        reshaped(
            batch ->
                new DataSet(
                    batch.getFeatures().reshape(-1, 1, Dl4jTestModels.FEATURES),
                    Nd4j.stack(
                        2,
                        Collections.nCopies(Dl4jTestModels.FEATURES, batch.getLabels())
                            .toArray(new INDArray[0])))));
  }
}
