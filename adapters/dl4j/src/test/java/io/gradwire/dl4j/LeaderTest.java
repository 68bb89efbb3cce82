package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.training.Replica;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.nd4j.linalg.learning.config.Sgd;

/** A restarted rank 0 that has an epoch more to go than rank 1, in a job that needs one worker. */
class LeaderTest {
  /** The epoch in which rank 0 has entered, and after which rank 1 closes. */
  private final AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);

  /** Returns whether the worker would export the model. */
  private boolean train(Communicator world, boolean asks) {
    MultiLayerNetwork net = Models.mlp(Models.config(new Sgd(0.01)));
    try (Replica replica = GradwireDl4j.attach(net, world, "none")) {
      while (replica.epoch() - (world.rank() == 0 ? 1 : 0) < lastEpoch.get()) {
        net.fit(Models.iterator(Models.batches(world.rank(), 8, 8)));
        if (world.view().members().size() == 2) {
          lastEpoch.compareAndSet(Long.MAX_VALUE, replica.epoch() + 1);
        }
      }
      return asks && world.view().isLeader();
    }
  }

  /** Returns how the restarted worker ends. */
  private Future<Boolean> outlast(ElasticGroup group, boolean leaderExports) {
    CompletableFuture<Future<Boolean>> restart = new CompletableFuture<>();
    group.run(
        world -> {
          if (world.rank() == 1) {
            return assertThat(train(world, leaderExports)).isEqualTo(leaderExports);
          }
          world.close();
          return restart.complete(group.start(0, late -> train(late, true)));
        });
    return restart.join();
  }

  @Test
  void aJoinerDoesNotTrainOnAndExportAgainAfterTheLeaderHasExported() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      assertThatThrownBy(outlast(group, true)::get)
          .cause()
          .isInstanceOf(GroupLostException.class)
          .hasMessageContainingAll("finished the job", "replica.epoch()");
    }
  }

  @Test
  void aJoinerTakesOverFromALeaderThatClosesWithoutExporting() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      assertThat(outlast(group, false).get()).isTrue();
    }
  }
}
