package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.constraint.MaxNormConstraint;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/**
 * Replicas leave and join while the others train, with no support for that in the training code.
 */
@Tag("slow")
class ChurnTest {
  private static final int SIZE = 3;

  private static MultiLayerNetwork network(int seed, String spec) {
    IUpdater updater =
        spec.startsWith("dgc")
            ? new Nesterovs(0.01, 0.9)
            : new Adam(new StepSchedule(ScheduleType.EPOCH, 0.01, 0.99, 1));
    return Dl4jTestModels.mlp(
        Dl4jTestModels.config(updater)
            .seed(seed)
            .weightDecay(0.01)
            .constrainWeights(new MaxNormConstraint(0.8, 0)));
  }

  /**
   * Trains until two epochs after the one in which a worker joined. {@code between} runs after each
   * epoch.
   */
  private static List<Object> train(
      Communicator world,
      MultiLayerNetwork net,
      ReplicaOptions options,
      AtomicLong lastEpoch,
      Consumer<Replica> between) {
    try (Replica replica = GradwireDl4j.attach(net, world, options)) {
      net.addListeners(
          new BaseTrainingListener() {
            @Override
            public void iterationDone(Model model, int iteration, int epoch) {
              if (replica
                  .lastRound()
                  .filter(round -> round.joined().contains(world.rank()))
                  .isPresent()) {
                lastEpoch.compareAndSet(Long.MAX_VALUE, replica.epoch() + 3);
              }
            }
          });
      while (replica.epoch() < lastEpoch.get() && GroupCommunicator.of(world).isIntact()) {
        net.fit(
            Dl4jTestModels.iterator(
                Dl4jTestModels.batches(
                    world.rank(), Arrays.copyOf(new int[] {8, 8, 8, 8, 3}, 3 + world.rank()))));
        between.accept(replica);
      }
      assertThat(replica.lastRound().orElseThrow().contributors()).isNotEmpty();
      INDArray state = net.getUpdater().getStateViewArray();
      return List.of(
          replica.step(),
          replica.epoch(),
          net.getEpochCount(),
          Arrays.hashCode(Dl4jTestModels.weights(net)),
          Arrays.hashCode(state.dup().data().asFloat()));
    }
  }

  @ParameterizedTest
  @CsvSource({"dgc:density=0.05, 1, 0", "topk:density=0.1, 2, 1", "none, 3, 2"})
  void aRestartedWorkerGetsTheGroupsModelAndEndsWithTheSameBits(
      String spec, int batchesPerRound, int victim) throws Exception {
    ReplicaOptions options = ReplicaOptions.of(spec).batchesPerRound(batchesPerRound);
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(SIZE, 2, Map.of("GRADWIRE_LINK", "1mbit,4ms"))) {
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> end =
                    train(
                        world,
                        network(1, spec),
                        options,
                        lastEpoch,
                        replica -> {
                          if (world.rank() == victim && replica.epoch() == 2) {
                            group.kill(world);
                          }
                        });
                return world.rank() != victim
                    ? end
                    : group
                        .start(
                            victim,
                            late ->
                                train(late, network(99, spec), options, lastEpoch, replica -> {}))
                        .get();
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  /**
   * Sending the model over this link takes two seconds, and sending a step's frames a few
   * milliseconds.
   */
  @Test
  void theOthersKeepTrainingWhileAJoinerFetchesTheModel() throws Exception {
    AtomicLong steps = new AtomicLong();
    AtomicLong stepsMeanwhile = new AtomicLong();
    try (ElasticGroup group = new ElasticGroup(2, 1, Map.of("GRADWIRE_LINK", "2mbit,4ms"))) {
      LocalGroup.Work<float[]> program =
          world -> {
            MultiLayerNetwork net =
                Dl4jTestModels.multiLayer(
                    Dl4jTestModels.config(new Sgd(0.001))
                        .list(
                            new DenseLayer.Builder()
                                .nIn(Dl4jTestModels.FEATURES)
                                .nOut(8000)
                                .build(),
                            new DenseLayer.Builder().nIn(8000).nOut(8).build(),
                            Dl4jTestModels.output()));
            long before = steps.get();
            try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.0005")) {
              stepsMeanwhile.set(steps.get() - before);
              do {
                net.fit(Dl4jTestModels.batch(replica.step(), 4));
                steps.incrementAndGet();
              } while (replica.lastRound().orElseThrow().joined().isEmpty());
            }
            return Dl4jTestModels.weights(net);
          };
      List<float[]> weights =
          group.run(
              world -> {
                world.barrier();
                if (world.rank() == 0) {
                  return program.run(world);
                }
                world.close();
                return group.start(1, program).get();
              });
      assertThat(Arrays.mismatch(weights.get(0), weights.get(1))).isEqualTo(-1);
    }
    assertThat(stepsMeanwhile).hasValueGreaterThan(5);
  }

  @Test
  void anEvictedWorkerCatchesUpInsideItsNextFit() throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    CountDownLatch ahead = new CountDownLatch(1);
    try (ElasticGroup group = new ElasticGroup(SIZE, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      List<List<Object>> ends =
          group.run(
              world ->
                  train(
                      world,
                      network(1, "topk"),
                      ReplicaOptions.of("topk:density=0.1"),
                      lastEpoch,
                      replica -> {
                        if (world.rank() == 1 && replica.epoch() == 1) {
                          group.setDisconnected(world, true);
                          assertThat(assertDoesNotThrow(() -> ahead.await(1, TimeUnit.MINUTES)))
                              .isTrue();
                          group.setDisconnected(world, false);
                        } else if (replica.epoch() == 4) {
                          ahead.countDown();
                        }
                      }));
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void aWorkerEvictedBeforeItHasAttachedJoinsInstead() throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    CountDownLatch ahead = new CountDownLatch(1);
    try (ElasticGroup group = new ElasticGroup(SIZE, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      List<List<Object>> ends =
          group.run(
              world -> {
                world.barrier();
                if (world.rank() == 0) {
                  group.setDisconnected(world, true);
                  assertThat(ahead.await(1, TimeUnit.MINUTES)).isTrue();
                  group.setDisconnected(world, false);
                }
                return train(
                    world,
                    network(1 + world.rank(), "topk"),
                    ReplicaOptions.of("topk"),
                    lastEpoch,
                    replica -> ahead.countDown());
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void closingWhileTheOthersTrainIsALossLikeAnyOther() throws Exception {
    try (ElasticGroup group = new ElasticGroup(SIZE, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "1h"))) {
      List<float[]> weights =
          group.run(
              world -> {
                MultiLayerNetwork net = network(1, "dgc");
                try (Replica replica = GradwireDl4j.attach(net, world, "dgc")) {
                  IntStream.range(0, world.rank() == 0 ? 3 : 9)
                      .forEach(step -> net.fit(Dl4jTestModels.batch(step, 8)));
                  assertThat(replica.lastRound().orElseThrow().contributors())
                      .hasSize(world.rank() == 0 ? 3 : 2);
                }
                return Dl4jTestModels.weights(net);
              });
      assertThat(weights.get(1)).isEqualTo(weights.get(2)).isNotEqualTo(weights.get(0));
    }
  }

  @Test
  void aJoinerWithAnotherOptimizerIsRefusedBeforeItCanDoHarm() throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    ReplicaOptions options = ReplicaOptions.of("topk");
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> end =
                    train(
                        world,
                        network(1, "topk"),
                        options,
                        lastEpoch,
                        replica -> {
                          if (world.rank() == 1) {
                            group.kill(world);
                          }
                        });
                if (world.rank() == 0) {
                  return end;
                }
                assertThatThrownBy(
                        group.start(
                                1, late -> GradwireDl4j.attach(network(1, "dgc"), late, options))
                            ::get)
                    .cause()
                    .isInstanceOf(MismatchException.class)
                    .hasMessageContainingAll("cannot join", "Nesterovs", "Adam");
                assertThatThrownBy(
                        group.start(
                                1,
                                late ->
                                    late.reducer("model", Layout.flat(1), Compression.parse("topk"))
                                        .reduce(Tensor.wrap(new float[1])))
                            ::get)
                    .cause()
                    .isInstanceOf(MismatchException.class);
                return group
                    .start(
                        1,
                        late -> train(late, network(2, "topk"), options, lastEpoch, replica -> {}))
                    .get();
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }
}
