package io.gradwire.djl;

import static io.gradwire.djl.DjlTestModels.concat;
import static io.gradwire.djl.DjlTestModels.examples;
import static io.gradwire.djl.DjlTestModels.model;
import static io.gradwire.djl.DjlTestModels.options;
import static io.gradwire.djl.DjlTestModels.trainUntil;
import static io.gradwire.djl.DjlTestModels.validationRecorder;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import ai.djl.ndarray.NDScope;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import io.gradwire.MismatchException;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import io.gradwire.training.ReplicaOptions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Trains with one JVM for each rank on the PyTorch engine, and compares the ranks with each other
 * and with DJL's own trainer.
 */
@Tag("slow")
class AcrossJvmsTest {
  private static WorkerJvms jvms;

  @BeforeAll
  static void start() throws IOException {
    jvms = new WorkerJvms(3);
  }

  @AfterAll
  static void stop() {
    jvms.close();
  }

  static void assertAllMatch(List<float[]> weights, float[] expected) {
    weights.forEach(each -> assertThat(each).isEqualTo(weights.get(0)));
    assertThat(weights.get(0)).containsExactly(expected, within(2e-5f));
  }

  @ParameterizedTest
  @CsvSource({
    "mlp, ADAM, none",
    "mlp, ADAMW, none",
    "mlp, MOMENTUM, none",
    "strided, ADAM, none",
    "mlp, ADAMW, sharded exactly",
    "strided, MOMENTUM, sharded exactly"
  })
  void threeWorkersFromDifferentSeedsMatchOneOnTheJoinedBatches(
      String kind, OptimizerKind optimizerKind, String spec) throws Exception {
    List<float[]> weights =
        jvms.run(
            3,
            world -> {
              try (Model model = model(kind, 1 + world.rank())) {
                try (ReplicaTrainer trainer =
                    DjlTestModels.trainer(model, optimizerKind, world, options(spec))) {
                  for (int step = 0; step < 6; step++) {
                    // A user's NDScope must not free the trainer's arrays.
                    try (NDScope scope = new NDScope()) {
                      DjlTestModels.step(
                          trainer, examples(world.rank(), step, 2 + 3 * world.rank()));
                    }
                  }
                }
                return DjlTestModels.weights(model);
              }
            });
    assertAllMatch(
        weights,
        DjlTestModels.trainAlone(
            model(kind, 1),
            optimizerKind,
            IntStream.range(0, 6)
                .mapToObj(
                    step ->
                        concat(examples(0, step, 2), examples(1, step, 5), examples(2, step, 8)))
                .toList()));
  }

  /** All workers have the same batches, so their number does not change the result. */
  @Test
  void shardedWorkersGoOnFromTheirCheckpointWhenOneHasGone(@TempDir Path folder) throws Exception {
    String saves = folder.toString();
    WorkerJvms.Work<float[]> work =
        world -> {
          try (Model model = model("mlp", 1)) {
            try (ReplicaTrainer trainer =
                DjlTestModels.trainer(
                    model, OptimizerKind.ADAM, world, options("sharded exactly"))) {
              while (trainer.replica().step() < (world.rank() == 0 ? 3 : 6)) {
                try (NDScope scope = new NDScope()) {
                  DjlTestModels.step(trainer, examples(0, trainer.replica().step(), 4));
                }
                if (trainer.replica().step() == 2) {
                  trainer.replica().save(Path.of(saves));
                }
              }
            }
            return DjlTestModels.weights(model);
          }
        };
    try (WorkerJvms.Group group = jvms.new Group(3, 2)) {
      List<Future<float[]>> ranks =
          IntStream.range(0, 3).mapToObj(rank -> group.start(rank, work)).toList();
      assertAllMatch(
          WorkerJvms.results(ranks).subList(1, 3),
          DjlTestModels.trainAlone(
              model("mlp", 1),
              OptimizerKind.ADAM,
              IntStream.range(0, 6).mapToObj(step -> examples(0, step, 4)).toList()));
    }
  }

  /** The shards have 10, 3 and no examples, in batches of 4. */
  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void unevenShardsEndEachEpochTogetherAndBeforeValidation(boolean easyTrain) throws Exception {
    List<List<float[]>> ends =
        jvms.run(
            3,
            world -> {
              DefaultTrainingConfig config = DjlTestModels.config(OptimizerKind.ADAM);
              List<float[]> validated = new ArrayList<>();
              try (Model model = DjlTestModels.mlp(1);
                  ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "none")) {
                config.addTrainingListeners(validationRecorder(validated));
                trainer.initialize(DjlTestModels.INPUT);
                Dataset shard =
                    DjlTestModels.dataset(
                        model, examples(world.rank(), 0, new int[] {10, 3, 0}[world.rank()]), 4);
                Dataset validation = DjlTestModels.dataset(model, examples(9, 0, 4), 4);
                if (easyTrain) {
                  EasyTrain.fit(trainer, 2, shard, validation);
                }
                while (trainer.replica().epoch() < 2) {
                  for (Iterator<Batch> batches = trainer.iterateDataset(shard).iterator();
                      batches.hasNext(); ) {
                    try (Batch batch = batches.next()) {
                      EasyTrain.trainBatch(trainer, batch);
                      // Loops that accumulate gradients call this before the last step.
                      batches.hasNext();
                      trainer.step();
                    }
                  }
                  EasyTrain.evaluateDataset(trainer, validation);
                }
                assertThat(trainer.replica().step()).isEqualTo(6);
                assertThat(trainer.replica().epoch()).isEqualTo(2);
              }
              return validated;
            });
    List<int[]> batches = new ArrayList<>();
    for (int epoch : List.of(0, 1)) {
      batches.addAll(
          List.of(new int[] {0, 1, 2, 3, 100, 101, 102}, new int[] {4, 5, 6, 7}, new int[] {8, 9}));
      assertAllMatch(
          ends.stream().map(end -> end.get(epoch)).toList(),
          DjlTestModels.trainAlone(DjlTestModels.mlp(1), OptimizerKind.ADAM, batches));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"mlp", "strided"})
  void severalBatchesARoundAreOneLargeBatchAndASyncTakesTheRest(String kind) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(
                          model,
                          OptimizerKind.ADAM,
                          world,
                          ReplicaOptions.of("none").batchesPerRound(2))) {
                for (int batch = 0; batch < 3 + 2 * world.rank(); batch++) {
                  DjlTestModels.step(trainer, examples(world.rank(), batch, 2 + batch));
                }
                trainer.replica().sync();
                return DjlTestModels.weights(model);
              }
            });
    assertAllMatch(
        weights,
        DjlTestModels.trainAlone(
            model(kind, 1),
            OptimizerKind.ADAM,
            List.of(
                concat(examples(0, 0, 2), examples(0, 1, 3), examples(1, 0, 2), examples(1, 1, 3)),
                concat(examples(0, 2, 4), examples(1, 2, 4), examples(1, 3, 5)),
                examples(1, 4, 6))));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "dgc:density=0.1",
        "topk:density=0.1",
        "int8",
        "int4",
        "fp16",
        "powersgd",
        "sharded"
      })
  void everyCodecLearnsAndLeavesTheSameBits(String spec) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              try (Model model = DjlTestModels.normalized(1 + world.rank());
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(
                          model,
                          spec.startsWith("dgc") ? OptimizerKind.MOMENTUM : OptimizerKind.ADAM,
                          world,
                          options(spec))) {
                int[] batch = examples(world.rank(), 0, 16);
                float first = DjlTestModels.step(trainer, batch);
                for (int step = 0; step < 24; step++) {
                  DjlTestModels.step(trainer, batch);
                }
                assertThat(DjlTestModels.step(trainer, batch)).isLessThan(first * 0.7f);
                trainer.replica().sync();
                return DjlTestModels.weights(model);
              }
            });
    assertThat(weights.get(0)).isEqualTo(weights.get(1));
  }

  /** This spec drops no element, so the only difference is where the momentum is kept. */
  @ParameterizedTest
  @ValueSource(strings = {"mlp", "strided"})
  void dgcTakesOverTheMomentumOfSgd(String kind) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(
                          model,
                          OptimizerKind.MOMENTUM,
                          world,
                          "dgc:density=1,bits=32,masking=false")) {
                assertThat(trainer.replica().compression().options())
                    .containsEntry("momentum", "0.9")
                    .containsEntry("nesterov", "false");
                for (int step = 0; step < 5; step++) {
                  DjlTestModels.step(trainer, examples(world.rank(), step, 4));
                }
                return DjlTestModels.weights(model);
              }
            });
    assertAllMatch(
        weights,
        DjlTestModels.trainAlone(
            model(kind, 1),
            OptimizerKind.MOMENTUM,
            IntStream.range(0, 5)
                .mapToObj(step -> concat(examples(0, step, 4), examples(1, step, 4)))
                .toList()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk:density=0.1", "sharded"})
  void runningStatisticsAreTheMeanOfTheRanksAndFrozenWeightsStay(String spec) throws Exception {
    List<float[]> means =
        jvms.run(
            2,
            world -> {
              try (Model model = DjlTestModels.normalized(1)) {
                model.getBlock().getChildren().get("02Linear").freezeParameters(true);
                try (ReplicaTrainer trainer =
                    DjlTestModels.trainer(model, OptimizerKind.ADAMW, world, options(spec))) {
                  float[] frozen = DjlTestModels.weights(model, "02Linear_weight");
                  float[] trained = DjlTestModels.weights(model, "04Linear_weight");
                  for (int step = 0; step < 2; step++) {
                    DjlTestModels.step(trainer, examples(world.rank(), step, 3 + 6 * world.rank()));
                  }
                  trainer.replica().sync();
                  assertThat(DjlTestModels.weights(model, "02Linear_weight")).isEqualTo(frozen);
                  assertThat(DjlTestModels.weights(model, "04Linear_weight")).isNotEqualTo(trained);
                  return DjlTestModels.weights(model, "01BatchNorm_runningMean");
                }
              }
            });
    // The statistics are linear in the batches' means, because no trainable layer comes before the
    // batch norm.
    float[] expected = new float[DjlTestModels.FEATURES];
    for (int rank : List.of(0, 1)) {
      try (Model model = DjlTestModels.normalized(1);
          Trainer trainer = model.newTrainer(DjlTestModels.config(OptimizerKind.ADAMW))) {
        trainer.initialize(DjlTestModels.INPUT);
        IntStream.range(0, 2)
            .forEach(step -> DjlTestModels.step(trainer, examples(rank, step, 3 + 6 * rank)));
        float[] own = DjlTestModels.weights(model, "01BatchNorm_runningMean");
        IntStream.range(0, own.length).forEach(i -> expected[i] += own[i] / 2);
      }
    }
    assertAllMatch(means, expected);
  }

  @ParameterizedTest
  @CsvSource({"mlp, none", "strided, none", "mlp, sharded exactly"})
  void aGradientThatIsNotFiniteIsSkippedAndCleared(String kind, String spec) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(model, OptimizerKind.MOMENTUM, world, options(spec))) {
                for (int step = 0; step < 3; step++) {
                  DjlTestModels.backward(
                      trainer,
                      examples(world.rank(), step, 4),
                      step <= world.rank() ? Float.NaN : 1);
                  trainer.step();
                }
                return DjlTestModels.weights(model);
              }
            });
    assertAllMatch(
        weights,
        DjlTestModels.trainAlone(
            model(kind, 1),
            OptimizerKind.MOMENTUM,
            List.of(examples(0, 1, 4), concat(examples(0, 2, 4), examples(1, 2, 4)))));
  }

  @Test
  void ranksWithDifferentSchedulesFailAtOnce() throws Exception {
    assertThat(
            jvms.run(
                2,
                world -> {
                  try (Model model = DjlTestModels.mlp(1)) {
                    return catchThrowableOfType(
                            MismatchException.class,
                            () ->
                                DjlTestModels.trainer(
                                    model,
                                    world.rank() == 0
                                        ? OptimizerKind.ADAM
                                        : OptimizerKind.STEPPED_ADAM,
                                    world,
                                    "none"))
                        .getMessage();
                  }
                }))
        .allSatisfy(message -> assertThat(message).contains("configure every rank alike"));
  }

  @Test
  void weightsThatOneRankReplacesAreDetected() throws Exception {
    assertThat(
            jvms.run(
                2,
                world -> {
                  try (Model model = DjlTestModels.mlp(1);
                      ReplicaTrainer trainer =
                          DjlTestModels.trainer(model, OptimizerKind.ADAM, world, "none")) {
                    trainUntil(trainer, world.rank(), 1);
                    if (world.rank() == 1) {
                      model
                          .getBlock()
                          .getParameters()
                          .get("03Linear_bias")
                          .getArray()
                          .set(new float[] {1, 2, 3});
                    }
                    return catchThrowableOfType(
                            MismatchException.class, () -> trainUntil(trainer, world.rank(), 17))
                        .getMessage();
                  }
                }))
        .allSatisfy(message -> assertThat(message).contains("drifted apart"));
  }
}
