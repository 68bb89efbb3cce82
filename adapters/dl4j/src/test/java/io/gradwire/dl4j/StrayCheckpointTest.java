package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.Replica;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.function.Consumer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.nd4j.linalg.learning.config.Sgd;

/** A joiner whose folder holds another job's checkpoint fails alone, unless work would be lost. */
class StrayCheckpointTest {
  @TempDir Path root;

  private static final class Worker implements AutoCloseable {
    final MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
    final Replica replica;

    Worker(Communicator world) {
      replica = GradwireDl4j.attach(net, world, "topk:density=0.1");
    }

    long trainTo(long step) {
      while (replica.step() < step) {
        net.fit(Dl4jTestModels.batch(replica.step(), 8));
      }
      return replica.step();
    }

    void idleUntil(CompletableFuture<?> event) {
      while (!event.isDone()) {
        replica.sync();
      }
    }

    @Override
    public void close() {
      replica.close();
    }
  }

  private Path checkpointAt(long step) {
    Path folder = root.resolve("step" + step);
    LocalGroup.run(
        1,
        world -> {
          try (Worker worker = new Worker(world)) {
            worker.trainTo(step);
            worker.replica.save(folder);
            return true;
          }
        });
    return folder;
  }

  /** The joiner attaches at step 2, and reads its folder when the group is at step 6. */
  private void assertOnlyTheJoinerFails(
      Consumer<Replica> memberStart, Consumer<Replica> joinerStart) throws Exception {
    CompletableFuture<Void> attached = new CompletableFuture<>();
    CompletableFuture<Void> trained = new CompletableFuture<>();
    CompletableFuture<Void> refused = new CompletableFuture<>();
    LocalGroup.Work<Long> member =
        world -> {
          try (Worker worker = new Worker(world)) {
            memberStart.accept(worker.replica);
            worker.trainTo(2);
            if (world.rank() == 1) {
              return 2L;
            }
            worker.idleUntil(attached);
            worker.trainTo(6);
            trained.complete(null);
            worker.idleUntil(refused);
            return worker.trainTo(8);
          }
        };
    LocalGroup.Work<Throwable> joiner =
        world -> {
          try (Worker worker = new Worker(world)) {
            attached.complete(null);
            trained.get();
            return catchThrowable(() -> joinerStart.accept(worker.replica));
          }
        };
    try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
      FutureTask<Long> stays = new FutureTask<>(() -> servers.work(0, 2, 1, member));
      new Thread(stays).start();
      try {
        servers.work(1, 2, 1, member);
        assertThat(servers.work(1, 2, 1, joiner)).isInstanceOf(CheckpointException.class);
      } finally {
        attached.complete(null);
        refused.complete(null);
      }
      assertThat(stays.get()).isEqualTo(8);
    }
  }

  @Test
  void aGroupThatHasPassedTheCheckpointSinceTheJoinerAttachedGoesOn() throws Exception {
    Path stray = checkpointAt(4);
    assertOnlyTheJoinerFails(member -> {}, joiner -> joiner.resume(stray));
  }

  @Test
  void aGroupThatOnlyRestoredFromAnotherJobGoesOnWhenThatJobIsAhead() throws Exception {
    Path earlier = checkpointAt(1);
    Path later = checkpointAt(20);
    assertOnlyTheJoinerFails(member -> member.restore(earlier), joiner -> joiner.restore(later));
  }
}
