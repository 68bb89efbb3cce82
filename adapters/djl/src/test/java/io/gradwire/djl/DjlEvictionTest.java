package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.engine.Engine;
import io.gradwire.ElasticGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import io.gradwire.training.Replica;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;

/**
 * The ranks are threads here, so that the test can disconnect one. They share the engine's gradient
 * collector under a lock.
 */
class DjlEvictionTest {
  @Test
  void anEvictedWorkerCatchesUpInsideItsNextStep() throws Exception {
    Object collector = new Object();
    AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
    CountDownLatch ahead = new CountDownLatch(1);
    Engine.getInstance();
    try (ElasticGroup group = new ElasticGroup(3, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      List<float[]> weights =
          group.run(
              world -> {
                try (Model model = DjlTestModels.strided(1);
                    ReplicaTrainer trainer =
                        DjlTestModels.trainer(
                            model, OptimizerKind.ADAM, world, "topk:density=0.1")) {
                  Replica replica = trainer.replica();
                  while (replica.step() < lastStep.get()) {
                    synchronized (collector) {
                      DjlTestModels.backward(
                          trainer, DjlTestModels.examples(world.rank(), replica.step(), 4), 1);
                    }
                    trainer.step();
                    if (replica.lastRound().orElseThrow().joined().contains(world.rank())) {
                      lastStep.set(replica.step() + 3);
                    } else if (world.rank() == 1 && replica.step() == 2) {
                      group.setDisconnected(world, true);
                      assertThat(ahead.await(1, TimeUnit.MINUTES)).isTrue();
                      group.setDisconnected(world, false);
                    } else if (replica.step() == 6) {
                      ahead.countDown();
                    }
                  }
                  assertThat(replica.lastRound().orElseThrow().contributors()).hasSize(3);
                  return DjlTestModels.weights(model);
                }
              });
      weights.forEach(each -> assertThat(each).isEqualTo(weights.get(0)));
    }
  }
}
