package io.gradwire.djl;

import static io.gradwire.djl.DjlTestModels.concat;
import static io.gradwire.djl.DjlTestModels.examples;
import static io.gradwire.djl.DjlTestModels.model;
import static io.gradwire.djl.DjlTestModels.options;
import static io.gradwire.djl.DjlTestModels.trainUntil;
import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * With one JVM for each rank, the optimizer's state and schedule reach a resumed job, the other
 * ranks and a joiner.
 */
@Tag("slow")
class DjlStateTransferTest {
  private static WorkerJvms jvms;

  @BeforeAll
  static void start() throws IOException {
    jvms = new WorkerJvms(3);
  }

  @AfterAll
  static void stop() {
    jvms.close();
  }

  @ParameterizedTest
  @CsvSource({
    "normalized, ADAM, topk:density=0.1",
    "strided, ADAM, int4",
    "mlp, STEPPED_ADAM, none",
    "mlp, MOMENTUM, dgc:density=0.1",
    "normalized, ADAM, sharded"
  })
  void aResumeUnderARateScheduleIsExact(
      String kind, OptimizerKind optimizerKind, String spec, @TempDir Path path) throws Exception {
    String folder = path.toString();
    List<float[]> straight =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 1);
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(model, optimizerKind, world, options(spec))) {
                trainUntil(trainer, world.rank(), 4);
                trainer.replica().save(Path.of(folder));
                trainUntil(trainer, world.rank(), 9);
                float[] end = DjlTestModels.weights(model);
                trainer.replica().restore(Path.of(folder));
                trainUntil(trainer, world.rank(), 9);
                assertThat(DjlTestModels.weights(model)).as("after going back").isEqualTo(end);
                return end;
              }
            });
    List<float[]> resumed =
        jvms.run(
            2,
            world -> {
              try (Model model = model(kind, 77);
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(model, optimizerKind, world, options(spec))) {
                trainer.replica().restore(Path.of(folder));
                assertThat(trainer.replica().step()).isEqualTo(4);
                trainUntil(trainer, world.rank(), 9);
                return DjlTestModels.weights(model);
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
              DefaultTrainingConfig config = DjlTestModels.config(OptimizerKind.ADAM);
              try (Model model = DjlTestModels.strided(1 + world.rank())) {
                if (world.rank() == 0) {
                  try (Trainer own = model.newTrainer(config)) {
                    own.initialize(DjlTestModels.INPUT);
                    DjlTestModels.step(own, examples(0, 0, 4));
                    DjlTestModels.step(own, examples(0, 1, 4));
                  }
                }
                try (ReplicaTrainer trainer =
                    GradwireDjl.newTrainer(model, config, world, options(spec))) {
                  trainer.initialize(DjlTestModels.INPUT);
                  trainUntil(trainer, world.rank(), 3);
                  return DjlTestModels.weights(model);
                }
              }
            });
    AcrossJvmsTest.assertAllMatch(
        weights,
        DjlTestModels.trainAlone(
            DjlTestModels.strided(1),
            OptimizerKind.ADAM,
            List.of(
                examples(0, 0, 4),
                examples(0, 1, 4),
                concat(examples(0, 2, 4), examples(1, 2, 4)))));
  }

  /**
   * Trains until two epochs after the one in which a worker joined, or leaves after the second
   * epoch.
   */
  private static WorkerJvms.Work<List<Object>> elasticTraining(
      String kind, int seed, boolean leaves) {
    return world -> {
      long[] lastEpoch = {leaves ? 2 : Long.MAX_VALUE};
      DefaultTrainingConfig config = DjlTestModels.config(OptimizerKind.ADAM);
      try (Model model = model(kind, seed);
          ReplicaTrainer trainer =
              GradwireDjl.newTrainer(model, config, world, "topk:density=0.1")) {
        trainer.initialize(DjlTestModels.INPUT);
        Dataset shard =
            DjlTestModels.dataset(model, examples(world.rank(), 0, 8 + 4 * world.rank()), 4);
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
            Arrays.toString(DjlTestModels.weights(model)));
      }
    };
  }

  @ParameterizedTest
  @ValueSource(strings = {"normalized", "strided"})
  void aJoinerGetsTheWeightsAndAdamsStateAndEndsWithTheSameBits(String kind) throws Exception {
    try (WorkerJvms.Group group = jvms.new Group(3, 2)) {
      Future<List<Object>> first = group.start(0, elasticTraining(kind, 1, false));
      Future<List<Object>> second = group.start(1, elasticTraining(kind, 1, false));
      group.start(2, elasticTraining(kind, 1, true)).get();
      List<List<Object>> ends =
          WorkerJvms.results(
              List.of(first, second, group.start(2, elasticTraining(kind, 99, false))));
      assertThat(ends).containsOnly(ends.get(0));
      assertThat((long) ends.get(0).get(1)).isGreaterThan(4);
    }
  }
}
