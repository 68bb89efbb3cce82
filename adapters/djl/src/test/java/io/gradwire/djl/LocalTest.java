package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import io.gradwire.LocalGroup;
import io.gradwire.djl.Models.Rule;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests DJL trainers under local updates. The ranks are threads, which take turns to use the engine's seed and gradient collector. */
class LocalTest {

  private static final String EXACT = "local:density=1,bits=32,keep=1,rate=1,every=";
  private final Object engine = new Object();

  @TempDir Path folder;

  /** Resumes from the folder, and saves there at the end and after every fifth step. */
  private List<float[]> trained(
      int size, String kind, Rule rule, String spec, int steps, Path saves) {
    return LocalGroup.run(
        size,
        world -> {
          Model model;
          ReplicaTrainer trainer;
          synchronized (engine) {
            model = Models.model(kind, 1 + world.rank());
            trainer = GradwireDjl.newTrainer(model, Models.config(rule), world, spec);
            model.getBlock().initialize(model.getNDManager(), model.getDataType(), Models.INPUT);
          }
          try (model;
              trainer) {
            trainer.initialize(Models.INPUT);
            trainer.replica().resume(saves);
            for (long step = trainer.replica().step(); step < steps; step++) {
              synchronized (engine) {
                Models.backward(trainer, Models.examples(world.rank(), step, 4), 1);
              }
              trainer.step();
              if (step % 5 == 4 || step == steps - 1) {
                trainer.replica().save(saves);
              }
            }
            assertThat(trainer.replica().step()).isEqualTo(steps);
            return Models.weights(model);
          }
        });
  }

  private static float[] alone(String kind, Rule rule, int rank, int steps) {
    return Models.alone(
        Models.model(kind, 1),
        rule,
        IntStream.range(0, steps).mapToObj(step -> Models.examples(rank, step, 4)).toList());
  }

  @ParameterizedTest
  @CsvSource({"strided, ADAM, 1", "strided, ADAMW, 3", "normalized, MOMENTUM, 2"})
  void oneWorkerThatKeepsAllItsProgressTrainsAsItWouldAlone(String kind, Rule rule, int every) {
    assertThat(trained(1, kind, rule, EXACT + every, 8, folder).get(0))
        .containsExactly(alone(kind, rule, 0, 8), within(1e-5f));
  }

  @Test
  void oneExchangeGivesTheMeanOfWhatEachWouldHaveLearnedAlone() {
    float[] mean = alone("normalized", Rule.ADAM, 0, 4);
    float[] second = alone("normalized", Rule.ADAM, 1, 4);
    for (int i = 0; i < mean.length; i++) {
      mean[i] = (mean[i] + second[i]) / 2;
    }
    assertThat(trained(2, "normalized", Rule.ADAM, EXACT + 4, 4, folder))
        .allSatisfy(weights -> assertThat(weights).containsExactly(mean, within(1e-5f)));
  }

  @Test
  void workersEndAlikeAndResumeExactlyWithTheirOwnOptimizers() {
    String spec = "local:every=2,density=0.1";
    float[] whole = trained(2, "strided", Rule.ADAM, spec, 9, folder.resolve("whole")).get(0);
    trained(2, "strided", Rule.ADAM, spec, 5, folder.resolve("stopped"));
    assertThat(trained(2, "strided", Rule.ADAM, spec, 9, folder.resolve("stopped")))
        .containsExactly(whole, whole);
  }
}
