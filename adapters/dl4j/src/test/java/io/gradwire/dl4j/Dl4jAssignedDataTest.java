package io.gradwire.dl4j;

import static io.gradwire.dl4j.Dl4jTestModels.weights;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.TrainingOptions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.api.NeuralNetwork;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;
import org.nd4j.linalg.learning.config.Nesterovs;

class Dl4jAssignedDataTest {
  /** With three workers and batches of four, two of them have no batch in an epoch's last step. */
  private static final int SIZE = 25;

  private static final DataSet SAMPLES = Dl4jTestModels.batch(1, SIZE);

  @TempDir Path folder;
  private final Queue<Long> loaded = new ConcurrentLinkedQueue<>();

  private DataSet load(long[] indexes) {
    LongStream.of(indexes).forEach(loaded::add);
    return SAMPLES.get(LongStream.of(indexes).mapToInt(Math::toIntExact).toArray());
  }

  private void assertEachSampleLoadedTwice() {
    assertThat(loaded.stream().sorted())
        .isEqualTo(LongStream.range(0, 2 * SIZE).map(i -> i / 2).boxed().toList());
  }

  @ParameterizedTest
  @CsvSource({"none, false", "local, false", "dgc, true"})
  void eachFitIsOneEpochOfTheGroup(String spec, boolean isGraph) {
    List<float[]> ranks =
        LocalGroup.run(
            3,
            world -> {
              Model net =
                  isGraph
                      ? Dl4jTestModels.graph(Dl4jTestModels.config(new Nesterovs(0.1, 0.9)))
                      : Dl4jTestModels.nesterovMlp();
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                DataSetIterator batches =
                    GradwireDl4j.iterator(replica.assignData(SIZE, 4, 1), this::load);
                for (int epoch = 1; epoch <= 2; epoch++) {
                  ((NeuralNetwork) net).fit(batches);
                  assertThat(replica.epoch()).isEqualTo(epoch);
                  assertThat(
                          net instanceof ComputationGraph graph
                              ? graph.getEpochCount()
                              : ((MultiLayerNetwork) net).getEpochCount())
                      .isEqualTo(epoch);
                }
              }
              return weights(net);
            });

    assertEachSampleLoadedTwice();
    assertThat(ranks).allSatisfy(each -> assertThat(each).isEqualTo(ranks.get(0)));
  }

  @Test
  void aFitWithNoBatchLeftInItsEpochDoesNotStartAnother() {
    LocalGroup.run(
        1,
        world -> {
          MultiLayerNetwork net = Dl4jTestModels.nesterovMlp();
          try (Replica replica = GradwireDl4j.attach(net, world, "none")) {
            DataAssignment data = replica.assignData(SIZE, SIZE, 1);
            data.untilStep(1).forEach(batch -> net.fit(load(batch)));
            DataSetIterator batches = GradwireDl4j.iterator(data, SAMPLES);

            net.fit(batches);
            assertThat(List.of(replica.step(), replica.epoch())).containsExactly(1L, 1L);
            net.fit(batches);
            assertThat(List.of(replica.step(), replica.epoch())).containsExactly(2L, 2L);
            return assertThat(net.getEpochCount()).isEqualTo(2);
          }
        });
  }

  private float[] train(Communicator world, TrainingOptions options) {
    MultiLayerNetwork net = Dl4jTestModels.nesterovMlp();
    GradwireDl4j.train(net, SIZE, this::load, options.communicator(world));
    return weights(net);
  }

  private MultiLayerNetwork exported() throws IOException {
    return MultiLayerNetwork.load(folder.resolve("model-epoch-2/model.zip").toFile(), true);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void theOneCallExportsAnOrdinaryModelThatALateWorkerAlsoGets(boolean sharded) throws IOException {
    TrainingOptions defaults = TrainingOptions.of(folder).epochs(2).batchSize(4).saveEvery(2);
    TrainingOptions options = sharded ? defaults.replica(ReplicaOptions.ofSharded()) : defaults;
    List<float[]> ranks = LocalGroup.run(3, world -> train(world, options));
    MultiLayerNetwork late = Dl4jTestModels.nesterovMlp();

    assertThat(GradwireDl4j.train(late, SAMPLES, options)).isEmpty();
    assertEachSampleLoadedTwice();
    assertThat(weights(exported())).isEqualTo(ranks.get(2)).isEqualTo(weights(late));
    assertThat(exported().getEpochCount()).isEqualTo(2);
  }

  @ParameterizedTest
  @ValueSource(strings = {"sync", "async"})
  void theOneCallTrainsThroughServers(String consistency) throws IOException {
    try (LoopbackServers servers = new LoopbackServers(1, consistency)) {
      TrainingOptions options = TrainingOptions.of(folder).epochs(2).batchSize(4);
      List<float[]> ranks = servers.run(2, world -> train(world, options));

      assertEachSampleLoadedTwice();
      assertThat(weights(exported())).isEqualTo(ranks.get(1));
    }
  }

  @Test
  void aShardedJobOutlivesALossInItsFirstStep() throws Exception {
    TrainingOptions options =
        TrainingOptions.of(folder).epochs(2).batchSize(4).replica(ReplicaOptions.ofSharded());
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      List<float[]> ranks =
          group.run(
              world -> {
                if (world.rank() > 0) {
                  return train(world, options);
                }
                Function<long[], DataSet> dying =
                    indexes -> {
                      group.kill(world);
                      throw new CancellationException();
                    };
                assertThatThrownBy(
                        () ->
                            GradwireDl4j.train(
                                Dl4jTestModels.nesterovMlp(),
                                SIZE,
                                dying,
                                options.communicator(world)))
                    .isInstanceOf(CancellationException.class);
                return new float[0];
              });

      assertThat(weights(exported())).isEqualTo(ranks.get(1)).isEqualTo(ranks.get(2));
      assertThat(loaded).hasSize(2 * SIZE + 2 * 4);
    }
  }

  @Test
  void aModelThatHasHadAllItsEpochsIsNotExportedUntrained() {
    MultiLayerNetwork net = Dl4jTestModels.nesterovMlp();
    net.setEpochCount(10);

    assertThatThrownBy(() -> GradwireDl4j.train(net, SAMPLES, TrainingOptions.of(folder).epochs(3)))
        .hasMessageContaining("trained for 10 epochs already");
  }
}
