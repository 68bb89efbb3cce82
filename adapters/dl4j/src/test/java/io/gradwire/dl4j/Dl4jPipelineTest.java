package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.GradwireException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.BiFunction;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.conf.BackpropType;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.dropout.Dropout;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.LSTM;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.RnnOutputLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.conf.weightnoise.DropConnect;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Sgd;

/** Compares a network that is split into stages with the unsplit one. */
class Dl4jPipelineTest {
  private static final float ROUNDING = 2e-5f;

  private static DenseLayer dense(int out) {
    return new DenseLayer.Builder().nOut(out).build();
  }

  private static OutputLayer output() {
    return new OutputLayer.Builder()
        .nOut(Dl4jTestModels.CLASSES)
        .activation(Activation.SOFTMAX)
        .build();
  }

  private static MultiLayerNetwork deep(NeuralNetConfiguration.Builder config) {
    return Dl4jTestModels.multiLayer(
        config
            .list(dense(8), dense(7), dense(5), output())
            .setInputType(InputType.feedForward(Dl4jTestModels.FEATURES)));
  }

  private static MultiLayerNetwork deep() {
    return deep(Dl4jTestModels.config(new Adam(0.01)).l2(0.01));
  }

  private static MultiLayerNetwork noisy() {
    return deep(
        Dl4jTestModels.config(new Adam(0.01)).dropOut(0.7).weightNoise(new DropConnect(0.9)));
  }

  private static MultiLayerNetwork recurrent(BackpropType type) {
    return Dl4jTestModels.multiLayer(
        Dl4jTestModels.config(new Sgd(0.1))
            .list(
                new LSTM.Builder().nOut(5).build(),
                dense(4),
                new RnnOutputLayer.Builder().nOut(2).activation(Activation.SOFTMAX).build())
            .backpropType(type)
            .setInputType(InputType.recurrent(3)));
  }

  private static DataSet sequences() {
    INDArray labels = Nd4j.zeros(5, 2, 4);
    for (int i = 0; i < 20; i++) {
      labels.putScalar(i / 4, i % 3 % 2, i % 4, 1);
    }
    return new DataSet(Nd4j.create(LocalGroup.gaussian(1, 60), new int[] {5, 3, 4}, 'f'), labels);
  }

  /** Trains one epoch. Each batch has its own sample ids, which are the same in every epoch. */
  static void epoch(Pipeline<INDArray> pipeline, List<DataSet> batches) {
    long first = 0;
    for (DataSet batch : batches) {
      long[] samples = LongStream.range(first, first + batch.numExamples()).toArray();
      pipeline.train(samples, batch.getFeatures(), batch.getLabels());
      first += samples.length;
    }
    pipeline.endEpoch();
  }

  /** The whole network's weights after an epoch in which each replica has a shard. */
  private static float[] piped(
      Supplier<MultiLayerNetwork> model,
      int microBatches,
      List<List<DataSet>> shards,
      int... cuts) {
    PipelineOptions options = PipelineOptions.ofStages(cuts.length + 1).microBatches(microBatches);
    List<float[]> weights =
        LocalGroup.run(
            options.stages() * shards.size(),
            world -> {
              MultiLayerNetwork whole = model.get();
              try (Pipeline<INDArray> pipeline =
                  GradwireDl4j.pipeline(whole, world, options, cuts)) {
                epoch(pipeline, shards.get(pipeline.replica()));
                pipeline.sync();
              }
              assertThat(whole.getEpochCount()).isEqualTo(1);
              return Dl4jTestModels.weights(whole);
            });
    assertThat(weights).allSatisfy(each -> assertThat(each).isEqualTo(weights.get(0)));
    return weights.get(0);
  }

  private static void assertMatchesWhole(
      Supplier<MultiLayerNetwork> model,
      int microBatches,
      List<List<DataSet>> shards,
      int... cuts) {
    MultiLayerNetwork whole = model.get();
    float[] before = Dl4jTestModels.weights(whole);
    for (DataSet batch : shards.size() == 1 ? shards.get(0) : Dl4jTestModels.merged(shards, 1)) {
      whole.fit(batch);
    }
    assertThat(piped(model, microBatches, shards, cuts))
        .isNotEqualTo(before)
        .containsExactly(Dl4jTestModels.weights(whole), within(ROUNDING));
  }

  @Test
  void oneTwoAndThreeStagesMatchTheWholeNetworkOnBatchesOfAnySize() {
    List<List<DataSet>> data = List.of(Dl4jTestModels.batches(1, 19, 1, 3, 16));
    assertMatchesWhole(Dl4jPipelineTest::deep, 8, data);
    assertMatchesWhole(Dl4jPipelineTest::deep, 8, data, 2);
    assertMatchesWhole(Dl4jPipelineTest::deep, 8, data, 1, 3);
  }

  @Test
  void stagesTimesReplicasMatchItWithUnevenShards() {
    assertMatchesWhole(
        Dl4jPipelineTest::deep,
        4,
        List.of(Dl4jTestModels.batches(1, 9, 5, 6), Dl4jTestModels.batches(2, 4)),
        2);
  }

  @Test
  void aTrainedNetworkKeepsItsOptimizersStateWhenItIsSplit() {
    Supplier<MultiLayerNetwork> trained =
        () -> {
          MultiLayerNetwork network = deep();
          Dl4jTestModels.batches(3, 8, 8).forEach(network::fit);
          return network;
        };
    assertMatchesWhole(trained, 2, List.of(Dl4jTestModels.batches(1, 6, 6)), 2);
  }

  @Test
  void aPreprocessorAtTheBoundaryAndSequencesInFortransOrderWork() {
    Supplier<MultiLayerNetwork> convolutional =
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Sgd(0.1))
                    .list(new ConvolutionLayer.Builder(2, 2).nOut(3).build(), dense(5), output())
                    .setInputType(InputType.convolutionalFlat(2, 3, 1)));
    assertMatchesWhole(convolutional, 3, List.of(Dl4jTestModels.batches(1, 7, 4)), 1);
    assertMatchesWhole(
        () -> recurrent(BackpropType.Standard), 3, List.of(List.of(sequences(), sequences())), 1);
  }

  @Test
  void frozenLayersStayAsTheyAreEvenIfTheyFillAStage() {
    Supplier<MultiLayerNetwork> model =
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Sgd(0.1))
                    .list(new FrozenLayer(dense(8)), new FrozenLayer(dense(7)), dense(5), output())
                    .setInputType(InputType.feedForward(Dl4jTestModels.FEATURES)));
    assertMatchesWhole(model, 2, List.of(Dl4jTestModels.batches(1, 7, 4)), 1);
  }

  @Test
  void batchNormCountsEachMicroBatchOnceAndByItsExamples() {
    Supplier<MultiLayerNetwork> model =
        () ->
            Dl4jTestModels.multiLayer(
                Dl4jTestModels.config(new Sgd(0.1))
                    .list(dense(8), new BatchNormalization.Builder().build(), dense(5), output())
                    .setInputType(InputType.feedForward(Dl4jTestModels.FEATURES)));
    List<DataSet> halves = Dl4jTestModels.batches(1, 5, 4);
    float[] accumulated =
        LocalGroup.run(
                1,
                world -> {
                  MultiLayerNetwork whole = model.get();
                  try (Replica replica =
                      GradwireDl4j.attach(
                          whole, world, ReplicaOptions.of("none").batchesPerRound(2))) {
                    whole.fit(Dl4jTestModels.iterator(halves));
                  }
                  return Dl4jTestModels.weights(whole);
                })
            .get(0);
    assertThat(piped(model, 2, List.of(List.of(DataSet.merge(halves))), 2))
        .containsExactly(accumulated, within(ROUNDING));
  }

  /** A single stage runs each micro-batch forward only once, so it gives the reference masks. */
  @Test
  void theSecondForwardPassHasTheSameDropoutAndWeightNoise() {
    List<List<DataSet>> data = List.of(Dl4jTestModels.batches(1, 12, 12));
    assertThat(piped(Dl4jPipelineTest::noisy, 4, data, 1, 3))
        .containsExactly(piped(Dl4jPipelineTest::noisy, 4, data), within(ROUNDING));
  }

  /**
   * A dropout that scales by a factor that grows with each pass, so that no pass can be repeated.
   */
  private static final class UnrepeatableDropout extends Dropout {
    private int passes;

    UnrepeatableDropout() {
      super(0.9);
    }

    @Override
    public INDArray applyDropout(
        INDArray in, INDArray out, int iteration, int epoch, LayerWorkspaceMgr workspaces) {
      return super.applyDropout(in, out, iteration, epoch, workspaces).muli(++passes);
    }

    @Override
    public UnrepeatableDropout clone() {
      return new UnrepeatableDropout();
    }
  }

  @Test
  void aLayerThatCannotRepeatItsPassIsAnErrorAndNoWrongGradient() {
    assertThatThrownBy(
            () ->
                piped(
                    () ->
                        deep(
                            Dl4jTestModels.config(new Sgd(0.1)).dropOut(new UnrepeatableDropout())),
                    2,
                    List.of(Dl4jTestModels.batches(1, 8)),
                    1))
        .hasMessageContaining("gave other activations when it ran a micro-batch again");
  }

  @Test
  void theLossesAreTheWholeNetworksAndTheUsersRandomNumbersAreLeftAlone() {
    DataSet batch = Dl4jTestModels.batch(1, 11);
    double expected = deep(Dl4jTestModels.config(new Sgd(0.1))).score(batch);
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork whole = deep(Dl4jTestModels.config(new Sgd(0.1)));
          try (Pipeline<INDArray> pipeline =
              GradwireDl4j.pipeline(whole, world, PipelineOptions.ofStages(2), 1)) {
            Nd4j.getRandom().setSeed(5);
            INDArray drawn = Nd4j.rand(1, 4);
            Nd4j.getRandom().setSeed(5);
            INDArray inputs = pipeline.stage() == 0 ? batch.getFeatures() : null;
            INDArray labels = pipeline.stage() == 1 ? batch.getLabels() : null;
            for (OptionalDouble loss :
                List.of(
                    pipeline.evaluate(11, inputs, labels),
                    pipeline.train(LongStream.range(0, 11).toArray(), inputs, labels))) {
              assertThat(loss.isPresent()).isEqualTo(pipeline.stage() == 1);
              loss.ifPresent(value -> assertThat(value).isCloseTo(expected, within(1e-5)));
            }
            assertThat(Nd4j.rand(1, 4)).isEqualTo(drawn);
            pipeline.sync();
          }
          return 0;
        });
  }

  @Test
  void aResumeIsExactWithDropoutBuffersAndResiduals(@TempDir Path folder) {
    PipelineOptions options =
        PipelineOptions.ofStages(2)
            .microBatches(2)
            .activations("aqsgd:forward=2,backward=4")
            .gradients("topk:density=0.2");
    IntFunction<float[]> run =
        resumes ->
            LocalGroup.run(
                    4,
                    world -> {
                      MultiLayerNetwork whole = noisy();
                      try (Pipeline<INDArray> pipeline =
                          GradwireDl4j.pipeline(whole, world, options, 2)) {
                        assertThat(pipeline.resume(folder)).isEqualTo(resumes > 0);
                        while (pipeline.epoch() < 3) {
                          epoch(pipeline, Dl4jTestModels.batches(pipeline.replica(), 6, 5));
                          if (pipeline.epoch() == 2) {
                            pipeline.save(folder);
                          }
                        }
                        pipeline.sync();
                      }
                      return Dl4jTestModels.weights(whole);
                    })
                .get(0);
    float[] unbroken = run.apply(0);
    assertThat(run.apply(1)).isEqualTo(unbroken);
  }

  @Test
  void whatCannotWorkIsRefusedOnEveryRank() {
    LocalGroup.run(
        2,
        world -> {
          BiFunction<MultiLayerNetwork, int[], Throwable> opening =
              (whole, cuts) ->
                  catchThrowable(
                      () -> GradwireDl4j.pipeline(whole, world, PipelineOptions.ofStages(2), cuts));
          assertThat(opening.apply(deep(), new int[] {})).hasMessageContaining("first layers");
          assertThat(opening.apply(deep(), new int[] {4})).hasMessageContaining("from 1 to 3");
          assertThat(opening.apply(recurrent(BackpropType.TruncatedBPTT), new int[] {1}))
              .hasMessageContaining("truncated BPTT");
          assertThatThrownBy(
                  () -> {
                    try (Pipeline<INDArray> pipeline =
                        GradwireDl4j.pipeline(
                            recurrent(BackpropType.Standard),
                            world,
                            PipelineOptions.ofStages(2),
                            2)) {
                      epoch(pipeline, List.of(sequences()));
                    }
                  })
              .hasMessageContaining("before its time steps are flattened");
          assertThat(opening.apply(deep(), new int[] {1 + world.rank()}))
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("cut before [2]");
          return 0;
        });
  }

  @Test
  void closingLeavesEveryWorkerTheWholeTrainedNetwork() {
    List<List<DataSet>> shards =
        List.of(Dl4jTestModels.batches(1, 8, 5), Dl4jTestModels.batches(2, 4));
    List<float[]> closed =
        LocalGroup.run(
            4,
            world -> {
              MultiLayerNetwork whole = deep();
              try (Pipeline<INDArray> pipeline =
                  GradwireDl4j.pipeline(whole, world, PipelineOptions.ofStages(2), 2)) {
                epoch(pipeline, shards.get(pipeline.replica()));
              }
              return Dl4jTestModels.weights(whole);
            });
    assertThat(closed).containsOnly(piped(Dl4jPipelineTest::deep, 8, shards, 2));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aStageThatClosesWhileTheOtherTrainsIsAnErrorOnBoth(int early) {
    LocalGroup.run(
        2,
        world ->
            assertThatThrownBy(
                    () -> {
                      try (Pipeline<INDArray> pipeline =
                          GradwireDl4j.pipeline(deep(), world, PipelineOptions.ofStages(2), 2)) {
                        for (int i = world.rank() == early ? 1 : 0; i < 2; i++) {
                          epoch(pipeline, Dl4jTestModels.batches(1, 4));
                        }
                      }
                    })
                .isInstanceOf(GradwireException.class)
                .hasMessageContaining("calls close"));
  }
}
