package io.gradwire.djl;

import static io.gradwire.djl.DjlTestModels.examples;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiFunction;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Checks the model that a DJL user has when training ends. The ranks are threads, which take turns
 * to use the engine's seed and gradient collector.
 */
class DjlFinalModelTest {

  private final Object engine = new Object();

  @TempDir Path folder;

  /** A learning rate that the program lowers manually. */
  private static final class ManualRate implements Tracker {
    float rate = 0.01f;

    @Override
    public float getNewValue(int update) {
      return rate;
    }
  }

  private ReplicaTrainer trainer(Model model, Tracker rate, Communicator world, String spec) {
    ReplicaTrainer trainer;
    synchronized (engine) {
      Optimizer adam = Optimizer.adam().optLearningRateTracker(rate).build();
      trainer = GradwireDjl.newTrainer(model, DjlTestModels.config(adam), world, spec);
      model.getBlock().initialize(model.getNDManager(), model.getDataType(), DjlTestModels.INPUT);
    }
    trainer.initialize(DjlTestModels.INPUT);
    return trainer;
  }

  private void step(ReplicaTrainer trainer, Communicator world) {
    synchronized (engine) {
      DjlTestModels.backward(trainer, examples(world.rank(), trainer.replica().step(), 4), 1);
    }
    trainer.step();
  }

  @Test
  void whatIsFrozenInALoadedModelBeforeNewTrainerStaysFrozen() {
    LocalGroup.run(
        1,
        world -> {
          try (Model model = DjlTestModels.mlp(1)) {
            DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none").close();
            model.save(folder, "test");
            model.load(folder, "test");
            model.getBlock().getChildren().valueAt(0).freezeParameters(true);
            float[] frozen = DjlTestModels.weights(model, "01Linear_weight");
            float[] free = DjlTestModels.weights(model, "03Linear_weight");
            try (ReplicaTrainer trainer =
                DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "local")) {
              step(trainer, world);
            }
            assertThat(DjlTestModels.weights(model, "01Linear_weight")).isEqualTo(frozen);
            return assertThat(DjlTestModels.weights(model, "03Linear_weight")).isNotEqualTo(free);
          }
        });
  }

  private static float[] accumulateOverAnEpochsEnd(Model model, Trainer trainer) {
    try (model;
        trainer) {
      trainer.initialize(DjlTestModels.INPUT);
      DjlTestModels.step(trainer, examples(0, 0, 4));
      DjlTestModels.backward(trainer, examples(0, 1, 4), 1);
      trainer.notifyListeners(listener -> listener.onEpoch(trainer));
      DjlTestModels.step(trainer, examples(0, 2, 4));
      return DjlTestModels.weights(model);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"mlp", "strided"})
  void unusedGradientsSurviveAnEpochAsInDjlsOwnTrainer(String kind) {
    Model plain = DjlTestModels.model(kind, 1);
    float[] expected =
        accumulateOverAnEpochsEnd(
            plain, plain.newTrainer(DjlTestModels.config(OptimizerKind.ADAM)));
    LocalGroup.run(
        1,
        world -> {
          Model model = DjlTestModels.model(kind, 1);
          Trainer trainer =
              GradwireDjl.newTrainer(
                  model, DjlTestModels.config(OptimizerKind.ADAM), world, "none");
          return assertThat(accumulateOverAnEpochsEnd(model, trainer))
              .containsExactly(expected, within(1e-6f));
        });
  }

  @Test
  void aCheckpointHoldsTheRateOfAUsersTrackerOrIsRefused() {
    LocalGroup.run(
        1,
        world -> {
          float[] held = {0.01f};
          List<Float> hidden = new ArrayList<>(List.of(1f));
          try (Model model = DjlTestModels.mlp(1);
              ReplicaTrainer trainer =
                  trainer(model, n -> held[0] * hidden.get(0), world, "none")) {
            step(trainer, world);
            held[0] = 0.001f;
            trainer.replica().save(folder.resolve("held"));
            hidden.set(0, 0.5f);
            trainer.replica().save(folder.resolve("hidden"));
            held[0] = 0.01f;
            hidden.set(0, 1f);
            assertThatThrownBy(() -> trainer.replica().restore(folder.resolve("hidden")))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll("first rate", "before you resume");
            assertThat(held).containsExactly(0.01f);
            trainer.replica().restore(folder.resolve("held"));
            return assertThat(held).containsExactly(0.001f);
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "none"})
  void aJoinerTrainsAtTheRateThatTheMembersHaveLowered(String spec) throws Exception {
    AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      BiFunction<Communicator, Boolean, List<Object>> program =
          (world, late) -> {
            ManualRate manualRate = new ManualRate();
            try (Model model = DjlTestModels.mlp(1);
                ReplicaTrainer trainer = trainer(model, manualRate, world, spec)) {
              while (trainer.replica().step() < lastStep.get()) {
                step(trainer, world);
                if (late) {
                  lastStep.compareAndSet(Long.MAX_VALUE, trainer.replica().step() + 5);
                } else if (trainer.replica().step() == 2) {
                  manualRate.rate = 0.001f;
                } else if (trainer.replica().step() == 3) {
                  trainer.replica().sync();
                  if (world.rank() == 1) {
                    group.kill(world);
                    return List.of();
                  }
                }
              }
              trainer.replica().sync();
              return List.of(manualRate.rate, Arrays.hashCode(DjlTestModels.weights(model)));
            } catch (RuntimeException e) {
              lastStep.set(0);
              throw e;
            }
          };
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> end = program.apply(world, false);
                return end.isEmpty()
                    ? group.start(1, late -> program.apply(late, true)).get()
                    : end;
              });
      assertThat(ends.get(1)).isEqualTo(ends.get(0)).startsWith(0.001f);
    }
  }
}
