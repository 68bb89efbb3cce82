package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.training.Replica;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongSupplier;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.nd4j.linalg.learning.config.Sgd;

/**
 * Checks which worker exports the model after the leader has closed, in a job whose minimum is one
 * worker.
 */
class LeaderExportTest {
  /** The epoch in which rank 0 has rejoined, and after which rank 1 closes. */
  private final AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);

  private final CountDownLatch trained = new CountDownLatch(1);

  /**
   * Trains, and returns whether this worker would export the model. Rank 0 trains one epoch longer
   * than rank 1.
   */
  private boolean train(Communicator world, boolean checksLeader, boolean countsReplicaEpochs) {
    MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.01)));
    try (Replica replica = GradwireDl4j.attach(net, world, "none")) {
      LongSupplier epoch = countsReplicaEpochs ? replica::epoch : net::getEpochCount;
      while (epoch.getAsLong() - (world.rank() == 0 ? 1 : 0) < lastEpoch.get()) {
        net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(world.rank(), 8, 8)));
        trained.countDown();
        if (world.view().members().size() == 2) {
          lastEpoch.compareAndSet(Long.MAX_VALUE, epoch.getAsLong() + 1);
        }
      }
      return checksLeader && world.view().isLeader();
    }
  }

  /**
   * Restarts rank 0 so that it outlasts the leader, and returns whether it would export the model.
   */
  private Future<Boolean> restartRankZero(
      ElasticGroup group, boolean leaderExports, boolean countsReplicaEpochs) {
    CompletableFuture<Future<Boolean>> restart = new CompletableFuture<>();
    group.run(
        world -> {
          if (world.rank() == 1) {
            return assertThat(train(world, leaderExports, countsReplicaEpochs))
                .isEqualTo(leaderExports);
          }
          world.close();
          assertThat(trained.await(1, TimeUnit.MINUTES)).isTrue();
          return restart.complete(group.start(0, late -> train(late, true, countsReplicaEpochs)));
        });
    return restart.join();
  }

  @Test
  void aJoinerDoesNotTrainOnAndExportAgainAfterTheLeaderHasExported() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      assertThatThrownBy(restartRankZero(group, true, false)::get)
          .cause()
          .isInstanceOf(GroupLostException.class)
          .hasMessageContainingAll("finished the job", "replica.epoch()");
    }
  }

  @Test
  void aJoinerTakesOverFromALeaderThatClosesWithoutExporting() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      assertThat(restartRankZero(group, false, false).get()).isTrue();
    }
  }

  /** The leader closes early, as it does when its evaluation throws. */
  @Test
  void aJoinerThatLoopsByTheGroupsEpochsTakesOverFromALeaderThatFails() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      assertThat(restartRankZero(group, true, true).get()).isTrue();
    }
  }

  /**
   * Returns for each rank whether it would export the model. Rank 0 fails in the epoch {@code
   * failsIn}, if training gets that far.
   */
  private static List<Boolean> throughServers(
      String consistency, int checksLeaderUntil, int failsIn) throws Exception {
    try (LoopbackServers servers = new LoopbackServers(1, consistency);
        ElasticGroup group =
            new ElasticGroup(
                2,
                1,
                Map.of(
                    "GRADWIRE_SERVERS",
                    servers.addresses(),
                    "GRADWIRE_CONSISTENCY",
                    consistency))) {
      List<Boolean> exports =
          group.run(
              world -> {
                MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.01)));
                CountDownLatch alone = ElasticGroup.whenAlone(world);
                try (world;
                    Replica replica = GradwireDl4j.attach(net, world, "none")) {
                  while (replica.epoch() < 5) {
                    if (replica.epoch() <= checksLeaderUntil) {
                      assertThat(world.view().isLeader() || world.rank() == 1).isTrue();
                    }
                    if (replica.epoch() == failsIn && world.rank() == 0) {
                      throw new IOException("the evaluation failed");
                    } else if (replica.epoch() == failsIn + 1) {
                      assertThat(alone.await(1, TimeUnit.MINUTES)).isTrue();
                    }
                    net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(world.rank(), 8, 8)));
                  }
                  if (world.rank() == 1) {
                    replica.close();
                    assertThat(alone.await(1, TimeUnit.MINUTES)).isTrue();
                  }
                  return world.view().isLeader();
                } catch (IOException expected) {
                  return false;
                }
              });
      assertThat(group.lastLeader()).isEqualTo(exports.indexOf(true));
      return exports;
    }
  }

  @ParameterizedTest
  @CsvSource({"sync, 0", "sync, 2", "async, 0", "async, 2"})
  void throughServersTheNextWorkerTakesOverFromALeaderThatFails(
      String consistency, int checksLeaderUntil) throws Exception {
    assertThat(throughServers(consistency, checksLeaderUntil, 2)).containsExactly(false, true);
  }

  @Test
  void throughServersNobodyTakesOverFromALeaderThatHasFinished() throws Exception {
    assertThat(throughServers("sync", 0, 99)).containsExactly(true, false);
  }
}
