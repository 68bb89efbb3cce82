package io.gradwire.djl;

import static io.gradwire.djl.DjlTestModels.examples;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.norm.Dropout;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.optimizer.Optimizer;
import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * The tests that need only one worker: rejected configurations, and the trainer's own behaviour.
 */
class ReplicaTrainerTest {
  private static void withOneWorker(BiConsumer<Model, Communicator> test) {
    LocalGroup.run(
        1,
        world -> {
          try (Model model = DjlTestModels.mlp(1)) {
            test.accept(model, world);
          }
          return true;
        });
  }

  private static void assertRefused(Optimizer optimizer, ReplicaOptions options, String... words) {
    withOneWorker(
        (model, world) ->
            assertThatThrownBy(
                    () ->
                        GradwireDjl.newTrainer(
                                model, DjlTestModels.config(optimizer), world, options)
                            .initialize(DjlTestModels.INPUT))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContainingAll(words));
  }

  /** An optimizer that steps by the sum of all gradients so far. */
  private static class GradientSumOptimizer extends Optimizer {
    private final Map<String, Map<Device, NDArray>> sums = new HashMap<>();

    GradientSumOptimizer() {
      super(Optimizer.sgd());
    }

    @Override
    public void update(String id, NDArray weights, NDArray gradient) {
      NDArray sum = withDefaultState(sums, id, weights.getDevice(), key -> weights.zerosLike());
      try (NDScope scope = new NDScope()) {
        weights.stopGradient().subi(sum.addi(gradient).stopGradient().mul(0.01f / updateCount(id)));
      }
    }
  }

  private static final class HiddenStateOptimizer extends GradientSumOptimizer {
    final List<NDArray> history = new ArrayList<>();
  }

  @Test
  void optimizersThatCannotTrainThisWayAreRefused() {
    assertRefused(
        OptimizerKind.ADAM.create(), ReplicaOptions.of("dgc"), "trains with Adam", "topk");
    assertRefused(
        Optimizer.rmsprop().build(), ReplicaOptions.of("none"), "PyTorch cannot run RmsProp");
    assertRefused(
        new HiddenStateOptimizer(), ReplicaOptions.of("none"), "history", "withDefaultState");
    assertRefused(new GradientSumOptimizer(), ReplicaOptions.ofSharded(), "cannot run on shards");
  }

  @Test
  void aUsersOptimizerResumesExactlyEvenInTheMiddleOfARound(@TempDir Path folder) {
    withOneWorker(
        (model, world) -> {
          try (ReplicaTrainer trainer =
              GradwireDjl.newTrainer(
                  model,
                  DjlTestModels.config(new GradientSumOptimizer()),
                  world,
                  ReplicaOptions.of("none").batchesPerRound(2))) {
            IntStream.range(0, 3)
                .forEach(step -> DjlTestModels.step(trainer, examples(0, step, 4)));
            trainer.replica().save(folder);
            IntStream.range(3, 6)
                .forEach(step -> DjlTestModels.step(trainer, examples(0, step, 4)));
            float[] end = DjlTestModels.weights(model);
            trainer.replica().restore(folder);
            IntStream.range(3, 6)
                .forEach(step -> DjlTestModels.step(trainer, examples(0, step, 4)));
            assertThat(DjlTestModels.weights(model)).isEqualTo(end);
          }
        });
  }

  @Test
  void dropoutDrawsAfterARestoreAsItDidAfterTheSave(@TempDir Path folder) {
    withOneWorker(
        (model, world) -> {
          model.setBlock(
              new SequentialBlock().add(Dropout.builder().build()).add(model.getBlock()));
          try (ReplicaTrainer trainer =
              DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none")) {
            DjlTestModels.step(trainer, examples(0, 0, 4));
            trainer.replica().save(folder);
            DjlTestModels.step(trainer, examples(0, 1, 4));
            float[] end = DjlTestModels.weights(model);
            trainer.replica().restore(folder);
            DjlTestModels.step(trainer, examples(0, 1, 4));
            assertThat(DjlTestModels.weights(model)).isEqualTo(end);
          }
        });
  }

  @Test
  void severalDevicesAndDoublesAreRefused() {
    withOneWorker(
        (model, world) -> {
          TrainingConfig two =
              DjlTestModels.config(OptimizerKind.ADAM)
                  .optDevices(new Device[] {Device.gpu(0), Device.gpu(1)});
          assertThatThrownBy(() -> GradwireDjl.newTrainer(model, two, world, "none"))
              .hasMessageContaining("start a worker for each device");
          model.setDataType(DataType.FLOAT64);
          assertThatThrownBy(() -> DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none"))
              .hasMessageContaining("must be float32");
        });
  }

  @Test
  void bfloat16IsRefusedBeforeItReachesTheEngine() {
    withOneWorker(
        (model, world) -> {
          try (Trainer trainer =
              GradwireDjl.newTrainer(
                  model, DjlTestModels.config(OptimizerKind.ADAM), world, "none")) {
            model.setDataType(DataType.BFLOAT16);
            assertThatThrownBy(() -> trainer.initialize(DjlTestModels.INPUT))
                .hasMessageContaining("use float32");
          }
          assertThatThrownBy(() -> stage(model, world)).hasMessageContaining("use float32");
        });
  }

  private static Pipeline<NDList> stage(Model model, Communicator world) {
    return GradwireDjl.pipeline(
        model,
        DjlTestModels.config(OptimizerKind.ADAM),
        world,
        PipelineOptions.ofStages(1),
        DjlTestModels.INPUT);
  }

  @Test
  void aFloat16ModelTrainsWithParametersThatNoPassHasReached() {
    withOneWorker(
        (model, world) -> {
          model.setDataType(DataType.FLOAT16);
          try (ReplicaTrainer trainer =
              DjlTestModels.trainer(model, OptimizerKind.MOMENTUM, world, "none")) {
            NDArray bias = model.getBlock().getParameters().get("01Linear_bias").getArray();
            try (GradientCollector collector = trainer.newGradientCollector()) {
              collector.backward(bias.sum());
            }
            trainer.step();
            assertThat(bias.toType(DataType.FLOAT32, true).toFloatArray()[0])
                .isCloseTo(-0.01f, within(1e-4f));
          }
        });
  }

  @Test
  void whatIsFrozenInALoadedStageStaysFrozen(@TempDir Path folder) {
    withOneWorker(
        (model, world) -> {
          DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none").close();
          assertDoesNotThrow(
              () -> {
                model.save(folder, "test");
                model.load(folder, "test");
              });
          model.getBlock().getChildren().valueAt(0).freezeParameters(true);
          float[] frozen = DjlTestModels.weights(model, "01Linear_weight");
          float[] free = DjlTestModels.weights(model, "03Linear_weight");
          try (Pipeline<NDList> pipeline = stage(model, world)) {
            NDArray features = DjlTestModels.features(model.getNDManager(), examples(0, 0, 2));
            pipeline.train(
                new long[] {0, 1},
                new NDList(features),
                new NDList(DjlTestModels.labels(features)));
          }
          assertThat(DjlTestModels.weights(model, "01Linear_weight")).isEqualTo(frozen);
          assertThat(DjlTestModels.weights(model, "03Linear_weight")).isNotEqualTo(free);
        });
  }

  @Test
  void noStepIsTakenOutsideTheGroup() {
    withOneWorker(
        (model, world) -> {
          try (ReplicaTrainer trainer =
              GradwireDjl.newTrainer(
                  model, DjlTestModels.config(OptimizerKind.ADAM), world, "none")) {
            assertThatThrownBy(trainer::step).hasMessageContaining("call initialize");
            trainer.initialize(DjlTestModels.INPUT);
            assertThatThrownBy(trainer::step).hasMessageContaining("call backward");
            assertThatThrownBy(() -> trainer.step(0)).hasMessageContaining("positive number");
            trainer.replica().close();
            assertThatThrownBy(() -> DjlTestModels.step(trainer, examples(0, 0, 4)))
                .hasMessageContaining("would train alone");
          }
        });
  }

  @Test
  void freezingOrLoadingAfterInitializeIsRefused(@TempDir Path folder) {
    withOneWorker(
        (model, world) -> {
          try (ReplicaTrainer trainer =
              DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none")) {
            DjlTestModels.backward(trainer, examples(0, 0, 4), 1);
            model.getBlock().freezeParameters(true);
            assertThatThrownBy(trainer::step)
                .hasMessageContainingAll("01Linear_bias", "frozen or thawed");
            model.getBlock().freezeParameters(false);
            assertDoesNotThrow(
                () -> {
                  model.save(folder, "test");
                  model.load(folder, "test");
                });
            assertThatThrownBy(trainer::step)
                .hasMessageContaining("load weights before initialize");
          }
        });
  }

  @Test
  void theOptimizerGoesOnAloneAfterClosing() {
    List<int[]> batches = IntStream.range(0, 6).mapToObj(step -> examples(0, step, 4)).toList();
    float[] expected = DjlTestModels.trainAlone(DjlTestModels.mlp(1), OptimizerKind.ADAM, batches);
    withOneWorker(
        (model, world) -> {
          TrainingConfig config = DjlTestModels.config(OptimizerKind.ADAM);
          try (Trainer trainer = GradwireDjl.newTrainer(model, config, world, "none")) {
            trainer.initialize(DjlTestModels.INPUT);
            batches.subList(0, 3).forEach(batch -> DjlTestModels.step(trainer, batch));
          }
          try (Trainer trainer = model.newTrainer(config)) {
            batches.subList(3, 6).forEach(batch -> DjlTestModels.step(trainer, batch));
          }
          assertThat(DjlTestModels.weights(model)).containsExactly(expected, within(1e-6f));
        });
  }

  @Test
  void aSharedBlockIsUpdatedOnceAndTheInitializersApply() {
    Supplier<Model> tied =
        () -> {
          Block twice = DjlTestModels.linear(DjlTestModels.FEATURES);
          return DjlTestModels.model(
              1, twice, Activation.tanhBlock(), twice, DjlTestModels.linear(DjlTestModels.OUTPUTS));
        };
    Function<Trainer, float[]> train =
        trainer -> {
          try (Model model = trainer.getModel();
              trainer) {
            trainer.initialize(DjlTestModels.INPUT);
            DjlTestModels.step(trainer, examples(0, 0, 4));
            return DjlTestModels.weights(model);
          }
        };
    Supplier<TrainingConfig> config =
        () ->
            DjlTestModels.config(OptimizerKind.MOMENTUM)
                .optInitializer(Initializer.ONES, Parameter.Type.BIAS);
    float[] expected = train.apply(tied.get().newTrainer(config.get()));
    withOneWorker(
        (unused, world) ->
            assertThat(train.apply(GradwireDjl.newTrainer(tied.get(), config.get(), world, "none")))
                .containsExactly(expected, within(1e-6f)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "dgc"})
  void stepsLeaveNoArraysBehind(String spec) {
    withOneWorker(
        (unused, world) -> {
          try (Model model = DjlTestModels.strided(1);
              ReplicaTrainer trainer =
                  DjlTestModels.trainer(model, OptimizerKind.MOMENTUM, world, spec)) {
            DjlTestModels.step(trainer, examples(0, 0, 4));
            int before = model.getNDManager().getManagedArrays().size();
            IntStream.range(1, 20)
                .forEach(step -> DjlTestModels.step(trainer, examples(0, step, 4)));
            assertThat(model.getNDManager().getManagedArrays()).hasSize(before);
          }
        });
  }
}
