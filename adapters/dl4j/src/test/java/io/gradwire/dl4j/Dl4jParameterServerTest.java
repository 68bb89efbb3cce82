package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Predicate;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.constraint.MaxNormConstraint;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/** Runs unchanged training code through synchronous parameter servers. */
@Tag("slow")
class Dl4jParameterServerTest {

  @TempDir Path folder;

  private static MultiLayerNetwork network(int seed, String spec) {
    IUpdater updater =
        spec.startsWith("dgc")
            ? new Nesterovs(0.01, 0.9)
            : new Adam(new StepSchedule(ScheduleType.EPOCH, 0.01, 0.9, 1));
    return Dl4jTestModels.multiLayer(
        Dl4jTestModels.config(updater)
            .seed(seed)
            .weightDecay(0.01)
            .constrainWeights(new MaxNormConstraint(0.8, 0))
            .list(
                Dl4jTestModels.hidden(),
                new BatchNormalization.Builder().nIn(8).nOut(8).build(),
                Dl4jTestModels.output()));
  }

  private static void epoch(MultiLayerNetwork net, int rank) {
    net.fit(
        Dl4jTestModels.iterator(
            Dl4jTestModels.batches(rank, Arrays.copyOf(new int[] {8, 8, 5, 8, 3}, 3 + rank))));
  }

  private static List<Object> finalState(MultiLayerNetwork net, Replica replica) {
    return List.of(
        replica.step(),
        replica.epoch(),
        net.getEpochCount(),
        Arrays.hashCode(Dl4jTestModels.weights(net)),
        Arrays.hashCode(net.getUpdater().getStateViewArray().dup().data().asFloat()));
  }

  /** Resumes from a checkpoint if there is one, trains, and saves at the end. */
  private static LocalGroup.Work<List<Object>> epochs(
      ReplicaOptions options, int until, Path folder) {
    return world -> {
      MultiLayerNetwork net = network(1 + world.rank(), options.compression().name());
      try (Replica replica = GradwireDl4j.attach(net, world, options)) {
        replica.resume(folder);
        while (replica.epoch() < until) {
          epoch(net, world.rank());
        }
        replica.save(folder);
        return finalState(net, replica);
      }
    };
  }

  @ParameterizedTest
  @CsvSource({"1, 1", "3, 2"})
  void uncompressedTrainingHasTheBitsOfAnAllReduce(int count, int batchesPerRound) {
    ReplicaOptions options = ReplicaOptions.of("none").batchesPerRound(batchesPerRound);
    try (LoopbackServers servers = new LoopbackServers(count, "sync")) {
      assertThat(servers.run(3, epochs(options, 5, folder.resolve("served"))))
          .isEqualTo(LocalGroup.run(3, epochs(options, 5, folder.resolve("reduced"))));
    }
  }

  @Test
  void aCheckpointMovesBetweenServersAndAnAllReduce() {
    ReplicaOptions options = ReplicaOptions.of("none");
    LocalGroup.run(2, epochs(options, 1, folder));
    try (LoopbackServers servers = new LoopbackServers(2, "sync")) {
      servers.run(2, epochs(options, 2, folder));
    }
    assertThat(LocalGroup.run(2, epochs(options, 3, folder)))
        .isEqualTo(LocalGroup.run(2, epochs(options, 3, folder.resolve("straight"))));
  }

  /** The entries of three workers do not fit in one pull, so the servers hold residuals too. */
  @ParameterizedTest
  @CsvSource({"dgc:density=0.1, 2", "int4, 4"})
  void aResumedJobGoesOnWithItsResidualsAndTheServers(String spec, int count) {
    ReplicaOptions options = ReplicaOptions.of(spec);
    try (LoopbackServers used = new LoopbackServers(count, "sync");
        LoopbackServers fresh = new LoopbackServers(count, "sync")) {
      used.run(3, epochs(options, 2, folder));
      List<List<Object>> resumed = used.run(3, epochs(options, 4, folder));
      assertThat(resumed)
          .containsOnly(resumed.get(0))
          .isEqualTo(fresh.run(3, epochs(options, 4, folder.resolve("straight"))));
    }
  }

  /** Trains until three epochs after the one in which this or another worker joined. */
  private static List<Object> train(
      Communicator world,
      int seed,
      ReplicaOptions options,
      AtomicLong lastEpoch,
      Predicate<Replica> goesOn) {
    MultiLayerNetwork net = network(seed, options.compression().name());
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
      do {
        epoch(net, world.rank());
      } while (replica.epoch() < lastEpoch.get() && goesOn.test(replica));
      return finalState(net, replica);
    } catch (RuntimeException e) {
      // Otherwise the others would train forever, waiting for this worker to join.
      lastEpoch.set(0);
      throw e;
    }
  }

  @ParameterizedTest
  @CsvSource({"dgc:density=0.05, 1, 0", "topk:density=0.1, 2, 1", "none, 3, 2"})
  void aRestartedWorkerGetsTheOthersModelAndEndsWithTheSameBits(
      String spec, int batchesPerRound, int victim) {
    ReplicaOptions options = ReplicaOptions.of(spec).batchesPerRound(batchesPerRound);
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    try (LoopbackServers servers = new LoopbackServers(2, "sync")) {
      List<List<Object>> ends =
          servers.run(
              3,
              world -> {
                List<Object> finalState =
                    train(
                        world,
                        1,
                        options,
                        lastEpoch,
                        replica -> world.rank() != victim || replica.epoch() < 2);
                return world.rank() != victim
                    ? finalState
                    : servers.work(
                        victim, 3, 1, late -> train(late, 99, options, lastEpoch, replica -> true));
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void aWorkerThatWasCutOffCatchesUpInsideItsNextFit() throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    CountDownLatch ahead = new CountDownLatch(1);
    try (LoopbackServers servers = new LoopbackServers(2, "sync");
        ElasticGroup group =
            new ElasticGroup(3, 1, Map.of("GRADWIRE_SERVERS", servers.addresses()))) {
      List<List<Object>> ends =
          group.run(
              world ->
                  train(
                      world,
                      1,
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
                        return true;
                      }));
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void replicasThatDriftApartFail() {
    try (LoopbackServers servers = new LoopbackServers(2, "sync")) {
      servers.run(
          2,
          world -> {
            MultiLayerNetwork net = network(1, "topk");
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              net.params().addi(world.rank());
              return assertThatThrownBy(() -> epoch(net, 0))
                  .isInstanceOf(MismatchException.class)
                  .hasMessageContainingAll("rank 0", "rank 1", "checksum", "on all ranks alike");
            }
          });
    }
  }

  @Test
  void fallingBelowTheMinimumOfMembersIsAnError() {
    try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
      LocalGroup.onThreads(
          2,
          rank ->
              servers.work(
                  rank,
                  2,
                  2,
                  world -> {
                    MultiLayerNetwork net = network(1, "topk");
                    try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
                      return rank == 1
                          ? rank
                          : assertThatThrownBy(() -> epoch(net, 0))
                              .isInstanceOf(GroupLostException.class)
                              .hasMessageContainingAll("only ranks [0]", "GRADWIRE_MIN_MEMBERS");
                    }
                  }));
    }
  }

  @Test
  void whatCannotGoThroughServersIsRefused() {
    try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
      servers.run(
          1,
          world -> {
            assertThatThrownBy(
                    () ->
                        GradwireDl4j.attach(network(1, "none"), world, ReplicaOptions.ofSharded()))
                .hasMessageContaining("do not shard");
            assertThatThrownBy(() -> GradwireDl4j.attach(network(1, "none"), world, "powersgd"))
                .hasMessageContaining("an exchange of its own");
            GradwireDl4j.attach(network(1, "none"), world, "none").close();
            return true;
          });
      servers.run(
          1,
          world ->
              assertThatThrownBy(() -> GradwireDl4j.attach(network(1, "dgc"), world, "none"))
                  .isInstanceOf(MismatchException.class)
                  .hasMessageContainingAll("Adam", "Nesterovs"));
    }
  }
}
