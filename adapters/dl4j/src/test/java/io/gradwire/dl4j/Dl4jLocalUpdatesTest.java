package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/** Tests DL4J models under local updates. */
class Dl4jLocalUpdatesTest {

  @TempDir Path folder;

  private static MultiLayerNetwork network(int seed) {
    return Dl4jTestModels.multiLayer(
        Dl4jTestModels.config(new Adam(new StepSchedule(ScheduleType.EPOCH, 0.02, 0.9, 1)))
            .seed(seed)
            .weightDecay(0.01)
            .list(
                Dl4jTestModels.hidden(),
                new BatchNormalization.Builder().nIn(8).nOut(8).build(),
                Dl4jTestModels.output()));
  }

  @ParameterizedTest
  @CsvSource({"1, 1", "3, 2"})
  void oneWorkerThatKeepsAllItsProgressTrainsAsItWouldAlone(int every, int batchesPerRound) {
    Supplier<MultiLayerNetwork> plain =
        () -> Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.02)).weightDecay(0.01));
    List<DataSet> batches = Dl4jTestModels.batches(1, 8, 8, 5, 8, 3, 8, 8, 8, 2);
    MultiLayerNetwork alone = plain.get();
    alone.fit(Dl4jTestModels.iterator(Dl4jTestModels.merged(List.of(batches), batchesPerRound)));
    LocalGroup.run(
        1,
        world -> {
          MultiLayerNetwork net = plain.get();
          try (Replica replica =
              GradwireDl4j.attach(
                  net,
                  world,
                  ReplicaOptions.of("local:density=1,bits=32,keep=1,rate=1,every=" + every)
                      .batchesPerRound(batchesPerRound))) {
            net.fit(Dl4jTestModels.iterator(batches));
            assertThat(replica.step()).isEqualTo(alone.getIterationCount());
          }
          return assertThat(Dl4jTestModels.weights(net))
              .containsExactly(Dl4jTestModels.weights(alone), within(1e-5f));
        });
  }

  private static void epoch(MultiLayerNetwork net, int rank) {
    net.fit(
        Dl4jTestModels.iterator(
            Dl4jTestModels.batches(
                rank, Arrays.copyOf(new int[] {16, 16, 16, 16, 16, 16, 5}, 5 + rank))));
  }

  private static List<Object> finalState(MultiLayerNetwork net, Replica replica) {
    return List.of(
        replica.step(),
        replica.epoch(),
        net.getEpochCount(),
        Arrays.hashCode(Dl4jTestModels.weights(net)));
  }

  private static List<List<Object>> epochs(String spec, int until, Path folder) {
    return LocalGroup.run(
        3,
        world -> {
          MultiLayerNetwork net = network(1 + world.rank());
          try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
            replica.resume(folder);
            while (replica.epoch() < until) {
              epoch(net, world.rank());
            }
            List<Object> finalState = finalState(net, replica);
            replica.save(folder);
            assertThat(net.score(Dl4jTestModels.batch(-1, 200)))
                .isLessThan(0.8 * network(1).score(Dl4jTestModels.batch(-1, 200)));
            return finalState;
          }
        });
  }

  @Test
  void unevenShardsEndEachEpochEqualAndResumeExactlyWithTheirOwnOptimizers() {
    String spec = "local:every=2,density=0.2";
    epochs(spec, 4, folder.resolve("stopped"));
    List<List<Object>> resumed = epochs(spec, 6, folder.resolve("stopped"));
    assertThat(resumed)
        .containsOnly(resumed.get(0))
        .isEqualTo(epochs(spec, 6, folder.resolve("straight")));
    assertThat(resumed.get(0)).startsWith(42L, 6L, 6);
  }

  @Test
  void aCheckpointMovesBetweenLocalUpdatesAndGradients() {
    epochs("topk:density=0.2", 4, folder);
    epochs("local:density=0.2", 5, folder);
    List<List<Object>> ends = epochs("topk:density=0.2", 6, folder);
    assertThat(ends).containsOnly(ends.get(0));
    assertThat(ends.get(0)).startsWith(42L, 6L, 6);
  }

  @Test
  void weightsThatAreSetFromOutsideAreRefusedAndKept() {
    LocalGroup.run(
        1,
        world -> {
          MultiLayerNetwork net = network(1);
          try (Replica replica = GradwireDl4j.attach(net, world, "local")) {
            epoch(net, 0);
            net.setParams(network(2).params());
            assertThatThrownBy(replica::sync).hasMessageContaining("changed outside a step");
            assertThatThrownBy(() -> epoch(net, 0)).hasMessageContaining("changed outside a step");
          }
          return assertThat(Dl4jTestModels.weights(net))
              .isEqualTo(Dl4jTestModels.weights(network(2)));
        });
  }

  @Test
  void listenersSeeEachIterationOnce() {
    List<Integer> seen = new ArrayList<>();
    LocalGroup.run(
        1,
        world -> {
          MultiLayerNetwork net = network(1);
          net.setListeners(
              new BaseTrainingListener() {
                @Override
                public void iterationDone(Model model, int iteration, int epoch) {
                  seen.add(iteration);
                }
              });
          try (Replica replica = GradwireDl4j.attach(net, world, "local:every=2")) {
            epoch(net, 0);
            return assertThat(replica.step()).isEqualTo(net.getIterationCount());
          }
        });
    assertThat(seen).containsExactly(0, 1, 2, 3, 4);
  }

  @Test
  void aRankThatIsOutOfBatchesDoesNotTakeASaveForTheEpochsEnd() {
    List<List<Object>> ends =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net = network(1);
              try (Replica replica = GradwireDl4j.attach(net, world, "local:density=0.2")) {
                net.setListeners(
                    new BaseTrainingListener() {
                      @Override
                      public void iterationDone(Model model, int iteration, int epoch) {
                        if (iteration == 5 && world.rank() == 1) {
                          replica.save(folder);
                        }
                      }
                    });
                epoch(net, 2 * world.rank());
                return finalState(net, replica);
              }
            });
    assertThat(ends).containsOnly(ends.get(0));
    assertThat(ends.get(0)).startsWith(7L, 1L, 1);
  }

  @Test
  void closingLeavesTheSharedWeightsAndABadBatchNoTrace() {
    List<float[]> weights =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net = network(1);
              try (Replica replica = GradwireDl4j.attach(net, world, "local:every=3,density=0.2")) {
                for (int step = 0; step < 7; step++) {
                  DataSet batch = Dl4jTestModels.batch(10L * world.rank() + step, 8);
                  if (step == 2 + world.rank()) {
                    batch.getFeatures().putScalar(0, Float.NaN);
                  }
                  net.fit(batch);
                }
                assertThat(replica.step()).isEqualTo(7);
              }
              assertThat(net.getUpdater().getStateViewArray().dup().data().asFloat())
                  .doesNotContain(Float.NaN);
              return Dl4jTestModels.weights(net);
            });
    assertThat(weights.get(0))
        .isEqualTo(weights.get(1))
        .doesNotContain(Float.NaN)
        .isNotEqualTo(Dl4jTestModels.weights(network(1)));
  }

  @Test
  void aJoinerStartsFromAMembersOptimizerAndEndsWithTheSameBits() throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_LINK", "1mbit,4ms"))) {
      BiFunction<Communicator, Boolean, List<Object>> program =
          (world, late) -> {
            MultiLayerNetwork net = network(late ? 99 : 1);
            try (Replica replica = GradwireDl4j.attach(net, world, "local:every=2,density=0.1")) {
              assertThat(net.getUpdater().getStateViewArray().amaxNumber().floatValue() > 0)
                  .isEqualTo(late);
              while (replica.epoch() < lastEpoch.get()) {
                epoch(net, world.rank());
                if (late) {
                  lastEpoch.compareAndSet(Long.MAX_VALUE, replica.epoch() + 2);
                } else if (world.rank() == 1) {
                  group.kill(world);
                  return List.of();
                }
              }
              return finalState(net, replica);
            }
          };
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> finalState = program.apply(world, false);
                return finalState.isEmpty()
                    ? group.start(1, late -> program.apply(late, true)).get()
                    : finalState;
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }
}
