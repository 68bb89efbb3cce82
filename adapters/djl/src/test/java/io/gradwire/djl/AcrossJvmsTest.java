package io.gradwire.djl;

import static io.gradwire.djl.Models.examples;
import static io.gradwire.djl.Models.joined;
import static io.gradwire.djl.Models.model;
import static io.gradwire.djl.Models.options;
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
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.djl.Models.Rule;
import io.gradwire.training.ReplicaOptions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Trains with one JVM for each rank on the PyTorch engine, and compares the ranks with each other and with DJL's own trainer. */
class AcrossJvmsTest {
  private static Jvms jvms;

  @BeforeAll
  static void start() throws IOException {
    jvms = new Jvms(3);
  }

  @AfterAll
  static void stop() {
    jvms.close();
  }

  private static void assertAllMatch(List<float[]> weights, float[] expected) {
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
  void threeWorkersFromDifferentSeedsMatchOneOnTheJoinedBatches(String kind, Rule rule, String spec)
      throws Exception {
    List<float[]> weights =
        jvms.run(
            3,
            world -> {
              try (Model model = model(kind, 1 + world.rank())) {
                try (ReplicaTrainer trainer = Models.trainer(model, rule, world, options(spec))) {
                  for (int step = 0; step < 6; step++) {
                    // A user's NDScope must not free the trainer's arrays.
                    try (NDScope scope = new NDScope()) {
                      Models.step(trainer, examples(world.rank(), step, 2 + 3 * world.rank()));
                    }
                  }
                }
                return Models.weights(model);
              }
            });
    assertAllMatch(
        weights,
        Models.alone(
            model(kind, 1),
            rule,
            IntStream.range(0, 6)
                .mapToObj(
                    step ->
                        joined(examples(0, step, 2), examples(1, step, 5), examples(2, step, 8)))
                .toList()));
  }

  private static TrainingListener recording(List<float[]> validated) {
    return new TrainingListenerAdapter() {
      @Override
      public void onValidationBatch(Trainer trainer, BatchData data) {
        validated.add(Models.weights(trainer.getModel()));
      }
    };
  }

  /** The shards have 10, 3 and no examples, in batches of 4. */
  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void unevenShardsEndEachEpochTogetherAndBeforeValidation(boolean easyTrain) throws Exception {
    List<List<float[]>> ends =
        jvms.run(
            3,
            world -> {
              DefaultTrainingConfig config = Models.config(Rule.ADAM);
              List<float[]> validated = new ArrayList<>();
              try (Model model = Models.mlp(1);
                  ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "none")) {
                config.addTrainingListeners(recording(validated));
                trainer.initialize(Models.INPUT);
                Dataset shard =
                    Models.dataset(
                        model, examples(world.rank(), 0, new int[] {10, 3, 0}[world.rank()]), 4);
                Dataset validation = Models.dataset(model, examples(9, 0, 4), 4);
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
          Models.alone(Models.mlp(1), Rule.ADAM, batches));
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
                      Models.trainer(
                          model, Rule.ADAM, world, ReplicaOptions.of("none").batchesPerRound(2))) {
                for (int batch = 0; batch < 3 + 2 * world.rank(); batch++) {
                  Models.step(trainer, examples(world.rank(), batch, 2 + batch));
                }
                trainer.replica().sync();
                return Models.weights(model);
              }
            });
    assertAllMatch(
        weights,
        Models.alone(
            model(kind, 1),
            Rule.ADAM,
            List.of(
                joined(examples(0, 0, 2), examples(0, 1, 3), examples(1, 0, 2), examples(1, 1, 3)),
                joined(examples(0, 2, 4), examples(1, 2, 4), examples(1, 3, 5)),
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
              try (Model model = Models.normalized(1 + world.rank());
                  ReplicaTrainer trainer =
                      Models.trainer(
                          model,
                          spec.startsWith("dgc") ? Rule.MOMENTUM : Rule.ADAM,
                          world,
                          options(spec))) {
                int[] batch = examples(world.rank(), 0, 16);
                float first = Models.step(trainer, batch);
                for (int step = 0; step < 24; step++) {
                  Models.step(trainer, batch);
                }
                assertThat(Models.step(trainer, batch)).isLessThan(first * 0.7f);
                trainer.replica().sync();
                return Models.weights(model);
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
                      Models.trainer(
                          model, Rule.MOMENTUM, world, "dgc:density=1,bits=32,masking=false")) {
                assertThat(trainer.replica().compression().options())
                    .containsEntry("momentum", "0.9")
                    .containsEntry("nesterov", "false");
                for (int step = 0; step < 5; step++) {
                  Models.step(trainer, examples(world.rank(), step, 4));
                }
                return Models.weights(model);
              }
            });
    assertAllMatch(
        weights,
        Models.alone(
            model(kind, 1),
            Rule.MOMENTUM,
            IntStream.range(0, 5)
                .mapToObj(step -> joined(examples(0, step, 4), examples(1, step, 4)))
                .toList()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk:density=0.1", "sharded"})
  void runningStatisticsAreTheMeanOfTheRanksAndFrozenWeightsStay(String spec) throws Exception {
    List<float[]> means =
        jvms.run(
            2,
            world -> {
              try (Model model = Models.normalized(1)) {
                model.getBlock().getChildren().get("02Linear").freezeParameters(true);
                try (ReplicaTrainer trainer =
                    Models.trainer(model, Rule.ADAMW, world, options(spec))) {
                  float[] frozen = Models.weights(model, "02Linear_weight");
                  float[] trained = Models.weights(model, "04Linear_weight");
                  for (int step = 0; step < 2; step++) {
                    Models.step(trainer, examples(world.rank(), step, 3 + 6 * world.rank()));
                  }
                  trainer.replica().sync();
                  assertThat(Models.weights(model, "02Linear_weight")).isEqualTo(frozen);
                  assertThat(Models.weights(model, "04Linear_weight")).isNotEqualTo(trained);
                  return Models.weights(model, "01BatchNorm_runningMean");
                }
              }
            });
    // The statistics are linear in the batches' means, because no trainable layer comes before the
    // batch norm.
    float[] expected = new float[Models.FEATURES];
    for (int rank : List.of(0, 1)) {
      try (Model model = Models.normalized(1);
          Trainer trainer = model.newTrainer(Models.config(Rule.ADAMW))) {
        trainer.initialize(Models.INPUT);
        IntStream.range(0, 2)
            .forEach(step -> Models.step(trainer, examples(rank, step, 3 + 6 * rank)));
        float[] own = Models.weights(model, "01BatchNorm_runningMean");
        IntStream.range(0, own.length).forEach(i -> expected[i] += own[i] / 2);
      }
    }
    assertAllMatch(means, expected);
  }

  @ParameterizedTest
  @CsvSource({"mlp, none", "strided, none", "mlp, sharded exactly"})
  void aGradientThatIsNotFiniteIsLeftOutAndForgotten(String kind, String spec) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer =
                      Models.trainer(model, Rule.MOMENTUM, world, options(spec))) {
                for (int step = 0; step < 3; step++) {
                  Models.backward(
                      trainer,
                      examples(world.rank(), step, 4),
                      step <= world.rank() ? Float.NaN : 1);
                  trainer.step();
                }
                return Models.weights(model);
              }
            });
    assertAllMatch(
        weights,
        Models.alone(
            model(kind, 1),
            Rule.MOMENTUM,
            List.of(examples(0, 1, 4), joined(examples(0, 2, 4), examples(1, 2, 4)))));
  }

  private static void trainUntil(ReplicaTrainer trainer, int rank, long step) {
    while (trainer.replica().step() < step) {
      Models.step(trainer, examples(rank, trainer.replica().step(), 4));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "normalized, ADAM, topk:density=0.1",
    "strided, ADAM, int4",
    "mlp, STEPPED_ADAM, none",
    "mlp, MOMENTUM, dgc:density=0.1",
    "normalized, ADAM, sharded"
  })
  void aResumeUnderARateScheduleIsExact(String kind, Rule rule, String spec, @TempDir Path path)
      throws Exception {
    String folder = path.toString();
    List<float[]> straight =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer = Models.trainer(model, rule, world, options(spec))) {
                trainUntil(trainer, world.rank(), 4);
                trainer.replica().save(Path.of(folder));
                trainUntil(trainer, world.rank(), 9);
                float[] end = Models.weights(model);
                trainer.replica().restore(Path.of(folder));
                trainUntil(trainer, world.rank(), 9);
                assertThat(Models.weights(model)).as("after going back").isEqualTo(end);
                return end;
              }
            });
    List<float[]> resumed =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 77);
                  ReplicaTrainer trainer = Models.trainer(model, rule, world, options(spec))) {
                trainer.replica().restore(Path.of(folder));
                assertThat(trainer.replica().step()).isEqualTo(4);
                trainUntil(trainer, world.rank(), 9);
                return Models.weights(model);
              }
            });
    resumed.forEach(each -> assertThat(each).isEqualTo(straight.get(0)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "sharded exactly"})
  void anOptimizerThatHasTrainedAloneBringsItsStateAndCount(String spec) throws Exception {
    List<float[]> weights =
        jvms.run(
            2,
            world -> {
              DefaultTrainingConfig config = Models.config(Rule.ADAM);
              try (Model model = Models.strided(1 + world.rank())) {
                if (world.rank() == 0) {
                  try (Trainer own = model.newTrainer(config)) {
                    own.initialize(Models.INPUT);
                    Models.step(own, examples(0, 0, 4));
                    Models.step(own, examples(0, 1, 4));
                  }
                }
                try (ReplicaTrainer trainer =
                    GradwireDjl.newTrainer(model, config, world, options(spec))) {
                  trainer.initialize(Models.INPUT);
                  trainUntil(trainer, world.rank(), 3);
                  return Models.weights(model);
                }
              }
            });
    assertAllMatch(
        weights,
        Models.alone(
            Models.strided(1),
            Rule.ADAM,
            List.of(
                examples(0, 0, 4),
                examples(0, 1, 4),
                joined(examples(0, 2, 4), examples(1, 2, 4)))));
  }

  /** Trains until two epochs after the one in which a worker joined, or leaves after the second epoch. */
  private static Jvms.Work<List<Object>> elastic(String kind, int seed, boolean leaves) {
    return world -> {
      long[] lastEpoch = {leaves ? 2 : Long.MAX_VALUE};
      DefaultTrainingConfig config = Models.config(Rule.ADAM);
      try (Model model = model(kind, seed);
          ReplicaTrainer trainer =
              GradwireDjl.newTrainer(model, config, world, "topk:density=0.1")) {
        trainer.initialize(Models.INPUT);
        Dataset shard = Models.dataset(model, examples(world.rank(), 0, 8 + 4 * world.rank()), 4);
        while (trainer.replica().epoch() < lastEpoch[0]) {
          EasyTrain.fit(trainer, 1, shard, null);
          float[] agreed = {
            seed != 1 && lastEpoch[0] == Long.MAX_VALUE ? trainer.replica().epoch() + 2 : 0
          };
          world.allReduce(Tensor.wrap(agreed), ReduceOp.MAX);
          lastEpoch[0] = agreed[0] > 0 ? (long) agreed[0] : lastEpoch[0];
        }
        return List.of(
            trainer.replica().step(),
            trainer.replica().epoch(),
            Arrays.toString(Models.weights(model)));
      }
    };
  }

  @ParameterizedTest
  @ValueSource(strings = {"normalized", "strided"})
  void aJoinerGetsTheWeightsAndAdamsStateAndEndsWithTheSameBits(String kind) throws Exception {
    try (Jvms.Group group = jvms.new Group(3, 2)) {
      Future<List<Object>> first = group.start(0, elastic(kind, 1, false));
      Future<List<Object>> second = group.start(1, elastic(kind, 1, false));
      group.start(2, elastic(kind, 1, true)).get();
      List<List<Object>> ends =
          Jvms.results(List.of(first, second, group.start(2, elastic(kind, 99, false))));
      assertThat(ends).containsOnly(ends.get(0));
      assertThat((long) ends.get(0).get(1)).isGreaterThan(4);
    }
  }

  @Test
  void ranksWithOtherSchedulesAreToldAtOnce() throws Exception {
    assertThat(
            jvms.run(
                2,
                world -> {
                  try (Model model = Models.mlp(1)) {
                    return catchThrowableOfType(
                            MismatchException.class,
                            () ->
                                Models.trainer(
                                    model,
                                    world.rank() == 0 ? Rule.ADAM : Rule.STEPPED_ADAM,
                                    world,
                                    "none"))
                        .getMessage();
                  }
                }))
        .allSatisfy(message -> assertThat(message).contains("configure every rank alike"));
  }

  @Test
  void weightsThatOneRankReplacesAreNoticed() throws Exception {
    assertThat(
            jvms.run(
                2,
                world -> {
                  try (Model model = Models.mlp(1);
                      ReplicaTrainer trainer = Models.trainer(model, Rule.ADAM, world, "none")) {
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
