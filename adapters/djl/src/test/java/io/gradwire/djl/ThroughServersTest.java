package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.djl.Models.Rule;
import io.gradwire.server.ParameterServer;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests DJL training through parameter servers. The ranks are threads, which take turns to use the engine's seed and gradient collector. */
class ThroughServersTest {

  private static final int STEPS = 6;
  private final Object engine = new Object();

  private LocalGroup.Work<float[]> training(String kind) {
    return world -> {
      Model model;
      ReplicaTrainer trainer;
      synchronized (engine) {
        model = Models.model(kind, 1 + world.rank());
        trainer = GradwireDjl.newTrainer(model, Models.config(Rule.ADAM), world, "none");
        model.getBlock().initialize(model.getNDManager(), model.getDataType(), Models.INPUT);
      }
      try (model;
          trainer) {
        trainer.initialize(Models.INPUT);
        for (int step = 0; step < STEPS; step++) {
          synchronized (engine) {
            Models.backward(trainer, Models.examples(world.rank(), step, 4 + world.rank()), 1);
          }
          trainer.step();
        }
        trainer.replica().sync();
        assertThat(trainer.replica().step()).isEqualTo(STEPS);
        return Models.weights(model);
      }
    };
  }

  private List<float[]> served(int size, String consistency, String kind) {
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
    assertThat(served(2, "sync", kind)).containsExactly(reduced, reduced);
  }

  @ParameterizedTest
  @ValueSource(strings = {"strided", "normalized"})
  void oneAsynchronousWorkerTrainsAsItWouldAlone(String kind) {
    float[] alone =
        Models.alone(
            Models.model(kind, 1),
            Rule.ADAM,
            IntStream.range(0, STEPS).mapToObj(step -> Models.examples(0, step, 4)).toList());
    assertThat(served(1, "async", kind).get(0)).containsExactly(alone, within(1e-5f));
  }

  @Test
  void workersAtTheirOwnSpeedsEndAlike() {
    List<float[]> weights = served(3, "ssp:2", "normalized");
    assertThat(weights).containsOnly(weights.get(0));
  }
}
