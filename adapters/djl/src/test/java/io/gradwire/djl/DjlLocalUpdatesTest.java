package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import io.gradwire.LocalGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Tests DJL trainers under local updates. The ranks are threads, which take turns to use the
 * engine's seed and gradient collector.
 */
class DjlLocalUpdatesTest {

  private static final String EXACT = "local:density=1,bits=32,keep=1,rate=1,every=";
  private final Object engine = new Object();

  @TempDir Path folder;

  /** Resumes from the folder, and saves there at the end and after every fifth step. */
  private List<float[]> trained(
      int size, String kind, OptimizerKind optimizerKind, String spec, int steps, Path saves) {
    return LocalGroup.run(
        size,
        world -> {
          Model model;
          ReplicaTrainer trainer;
          synchronized (engine) {
            model = DjlTestModels.model(kind, 1 + world.rank());
            trainer =
                GradwireDjl.newTrainer(model, DjlTestModels.config(optimizerKind), world, spec);
            model
                .getBlock()
                .initialize(model.getNDManager(), model.getDataType(), DjlTestModels.INPUT);
          }
          try (model;
              trainer) {
            trainer.initialize(DjlTestModels.INPUT);
            trainer.replica().resume(saves);
            for (long step = trainer.replica().step(); step < steps; step++) {
              synchronized (engine) {
                DjlTestModels.backward(trainer, DjlTestModels.examples(world.rank(), step, 4), 1);
              }
              trainer.step();
              if (step % 5 == 4 || step == steps - 1) {
                trainer.replica().save(saves);
              }
            }
            assertThat(trainer.replica().step()).isEqualTo(steps);
            return DjlTestModels.weights(model);
          }
        });
  }

  private static float[] trainAlone(String kind, OptimizerKind optimizerKind, int rank, int steps) {
    return DjlTestModels.trainAlone(
        DjlTestModels.model(kind, 1),
        optimizerKind,
        IntStream.range(0, steps).mapToObj(step -> DjlTestModels.examples(rank, step, 4)).toList());
  }

  @ParameterizedTest
  @CsvSource({"strided, ADAM, 1", "strided, ADAMW, 3", "normalized, MOMENTUM, 2"})
  void oneWorkerThatKeepsAllItsProgressTrainsAsItWouldAlone(
      String kind, OptimizerKind optimizerKind, int every) {
    assertThat(trained(1, kind, optimizerKind, EXACT + every, 8, folder).get(0))
        .containsExactly(trainAlone(kind, optimizerKind, 0, 8), within(1e-5f));
  }

  @Test
  void oneExchangeGivesTheMeanOfWhatEachWouldHaveLearnedAlone() {
    float[] mean = trainAlone("normalized", OptimizerKind.ADAM, 0, 4);
    float[] second = trainAlone("normalized", OptimizerKind.ADAM, 1, 4);
    for (int i = 0; i < mean.length; i++) {
      mean[i] = (mean[i] + second[i]) / 2;
    }
    assertThat(trained(2, "normalized", OptimizerKind.ADAM, EXACT + 4, 4, folder))
        .allSatisfy(weights -> assertThat(weights).containsExactly(mean, within(1e-5f)));
  }

  @Test
  void workersEndEqualAndResumeExactlyWithTheirOwnOptimizers() {
    String spec = "local:every=2,density=0.1";
    float[] whole =
        trained(2, "strided", OptimizerKind.ADAM, spec, 9, folder.resolve("whole")).get(0);
    trained(2, "strided", OptimizerKind.ADAM, spec, 5, folder.resolve("stopped"));
    assertThat(trained(2, "strided", OptimizerKind.ADAM, spec, 9, folder.resolve("stopped")))
        .containsExactly(whole, whole);
  }

  @ParameterizedTest
  @CsvSource({"ADAM, auto", "ADAMW, auto", "MOMENTUM, 1"})
  void theOuterRateFollowsTheOptimizer(OptimizerKind optimizerKind, String rate) {
    LocalGroup.run(
        1,
        world -> {
          try (Model model = DjlTestModels.model("strided", 1);
              ReplicaTrainer trainer =
                  GradwireDjl.newTrainer(
                      model, DjlTestModels.config(optimizerKind), world, "local")) {
            trainer.initialize(DjlTestModels.INPUT);
            return assertThat(trainer.replica().compression().options())
                .containsEntry("rate", rate);
          }
        });
  }
}
