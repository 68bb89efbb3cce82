package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import io.gradwire.server.ParameterServer;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests DJL training through parameter servers. The ranks are threads, which take turns to use the
 * engine's seed and gradient collector.
 */
class DjlParameterServerTest {

  private static final int STEPS = 6;
  private final Object engine = new Object();

  private LocalGroup.Work<float[]> training(String kind) {
    return world -> {
      Model model;
      ReplicaTrainer trainer;
      synchronized (engine) {
        model = DjlTestModels.model(kind, 1 + world.rank());
        trainer =
            GradwireDjl.newTrainer(model, DjlTestModels.config(OptimizerKind.ADAM), world, "none");
        model.getBlock().initialize(model.getNDManager(), model.getDataType(), DjlTestModels.INPUT);
      }
      try (model;
          trainer) {
        trainer.initialize(DjlTestModels.INPUT);
        for (int step = 0; step < STEPS; step++) {
          synchronized (engine) {
            DjlTestModels.backward(
                trainer, DjlTestModels.examples(world.rank(), step, 4 + world.rank()), 1);
          }
          trainer.step();
        }
        trainer.replica().sync();
        assertThat(trainer.replica().step()).isEqualTo(STEPS);
        return DjlTestModels.weights(model);
      }
    };
  }

  private List<float[]> trainThroughServers(int size, String consistency, String kind) {
    try (ParameterServer server = ParameterServer.builder().start()) {
      return LocalGroup.onThreads(
          size,
          rank -> {
            try (Communicator world =
                Communicator.builder()
                    .rank(rank)
                    .size(size)
                    .servers("127.0.0.1:" + server.port())
                    .consistency(consistency)
                    .build()) {
              return training(kind).run(world);
            } catch (Exception e) {
              throw new CompletionException(e);
            }
          });
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"strided", "normalized"})
  void syncHasTheBitsOfAnAllReduce(String kind) {
    float[] reduced = LocalGroup.run(2, training(kind)).get(0);
    assertThat(trainThroughServers(2, "sync", kind)).containsExactly(reduced, reduced);
  }

  @ParameterizedTest
  @ValueSource(strings = {"strided", "normalized"})
  void oneAsynchronousWorkerTrainsAsItWouldAlone(String kind) {
    float[] alone =
        DjlTestModels.trainAlone(
            DjlTestModels.model(kind, 1),
            OptimizerKind.ADAM,
            IntStream.range(0, STEPS)
                .mapToObj(step -> DjlTestModels.examples(0, step, 4))
                .toList());
    assertThat(trainThroughServers(1, "async", kind).get(0)).containsExactly(alone, within(1e-5f));
  }

  @Test
  void asynchronousWorkersEndWithEqualWeights() {
    List<float[]> weights = trainThroughServers(3, "ssp:2", "normalized");
    assertThat(weights).containsOnly(weights.get(0));
  }
}
